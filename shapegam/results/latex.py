"""Summaries as LaTeX, in which names and formulas stay text under any font encoding."""

import re
import unicodedata
from collections.abc import Iterable

_PAGE_ROWS = 40  # a longer table must be able to break across pages

_TEXT = {char: "\\" + char for char in "&%$#_{}"}
_TEXT |= {char: f"{{{char}}}" for char in "[]*"}  # after a row break they would be its arguments
_TEXT |= {
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",  # the default roman font has no straight one
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
}
# Signs that are common in names and levels, and that pdflatex refuses as text.
_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho
    varsigma sigma tau upsilon phi chi psi omega"""
_SIGNS = {chr(0x3B1 + k): name for k, name in enumerate(_GREEK.split()) if name != "-"}
_SIGNS |= {chr(0x391 + k): _GREEK.split()[k].title() for k in (2, 3, 7, 10, 13, 15, 18, 21, 23, 24)}
_SIGNS |= {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty"}
_TEXT |= {char: f"$\\{name}$" for char, name in _SIGNS.items()}
_TEXT |= {"\N{MINUS SIGN}": "$-$", "\N{GREEK SMALL LETTER OMICRON}": "o"}


def text(words: str) -> str:
    """Any words, to be printed as they are."""
    words = unicodedata.normalize("NFC", words)
    words = " ".join("".join(char if char.isprintable() else " " for char in words).split())
    escaped = "".join(_TEXT.get(char, char) for char in words)
    escaped = re.sub(r"(?<=\w)\\textquotesingle\{\}(?=s\b)", "'", escaped)
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # pairs would join into a dash or a quote


def number(cell: str) -> str:
    """A formatted number, with a true minus sign and powers of ten."""
    if cell.removeprefix("-") == "inf":
        return "$" + cell.replace("inf", r"\infty") + "$"
    if not (parts := re.fullmatch(r"(<?-?)([\d.]+)(?:e([-+]\d+))?", cell)):
        return text(cell)
    sign, digits, exponent = parts.groups()
    if exponent:
        digits = ("" if digits == "1" else digits + r" \times ") + f"10^{{{int(exponent)}}}"
    return f"${sign.replace('<', '{<}')}{digits}$"


def _line(line: str) -> str:
    """Text in which three spaces part items, and a number after a word may have an exponent."""
    items = " \\quad ".join(map(text, re.split(r"(?<![: ]) {3}", line)))
    return re.sub(r"(?<=[a-z:] )-?\d(\.\d+)?e[-+]\d\d+\b", lambda found: number(found[0]), items)


def _table(rows: list[list[str]], numeric: list[bool]) -> list[str]:
    writers = [number if right else text for right in numeric]
    cells = ([write(cell) for write, cell in zip(writers, row, strict=True)] for row in rows[1:])
    head, *body = (" & ".join(row) + r" \\" for row in (list(map(text, rows[0])), *cells))
    columns = "".join("r" if right else "l" for right in numeric)
    top = [r"\toprule", head, r"\midrule"]
    if len(body) > _PAGE_ROWS:
        ends = [*top, r"\endhead", r"\bottomrule", r"\endfoot"]
        return [rf"\begin{{longtable}}[l]{{{columns}}}", *ends, *body, r"\end{longtable}"]
    start = rf"\noindent\begin{{tabular}}{{{columns}}}"
    return [start, *top, *body, r"\bottomrule", r"\end{tabular}\par\smallskip"]


def section(heading: str, rows: list[list[str]], numeric: list[bool], lines: list[str]) -> str:
    """A heading, a table whose first row is its header, and lines; any of them may be empty."""
    parts = [rf"\noindent\textbf{{{text(heading)}}}\par\nopagebreak\smallskip"] if heading else []
    parts += _table(rows, numeric) if rows else []
    return "\n".join([*parts, *(rf"\noindent {_line(line)}\par" for line in lines)])


def report(title: str, sections: Iterable[str]) -> str:
    """The sections under their title, after a comment that names the packages they need."""
    body = "\n\n\\medskip\n".join([rf"\noindent\textbf{{\large {text(title)}}}\par", *sections])
    packages = "booktabs,longtable" if r"\begin{longtable}" in body else "booktabs"
    return f"% Needs \\usepackage{{{packages}}}\n{body}\n"
