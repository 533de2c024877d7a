"""Summaries: lines and tables that print as text, and render as HTML or LaTeX."""

import html
import operator
import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd

from shapegam.results import latex

MOST_ROWS = 60
_WRAPPER = textwrap.TextWrapper(100, subsequent_indent="  ", break_long_words=False)
_STYLE = "padding:1px 10px;white-space:nowrap;text-align:"


@dataclass(frozen=True, eq=False)
class Section:
    """A heading, a table and lines of text, each optional."""

    heading: str = ""
    table: pd.DataFrame | None = None
    lines: tuple[str, ...] = ()

    def cells(self, whole: bool = False) -> tuple[list[list[str]], list[bool], list[str]]:
        """The table as text with its header, which columns are numbers, and the lines below."""
        if self.table is None:
            return [], [], list(self.lines)
        shown = self.table if whole else self.table.head(MOST_ROWS)
        numeric = [False, *(pd.api.types.is_numeric_dtype(dtype) for dtype in shown.dtypes)]
        names = [str(shown.index.name or ""), *map(str, shown.columns)]
        rows = [list(map(_cell, row, names)) for row in shown.itertuples()]
        hidden = len(self.table) - len(shown)
        more = [f"... and {hidden:,} more rows"] if hidden else []
        return [names, *rows], numeric, [*more, *self.lines]


def _cell(value: Any, column: str) -> str:
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return ""
    if column.startswith(("p ", "p-")):
        return "<1e-16" if value < 1e-16 else f"{value:.1e}" if value < 1e-3 else f"{value:.3f}"
    if column in ("levels", "df") and value.is_integer():
        return f"{value:.0f}"
    if column in ("edf", "margin", "t", "z", "F", "chi-square"):
        return f"{value:.{1 if column == 'margin' else 2}f}" if abs(value) < 1e6 else f"{value:.3g}"
    return f"{value + 0.0:.4g}"


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A report. `print` it, or let a notebook render it."""

    title: str
    sections: tuple[Section, ...]

    def __repr__(self) -> str:
        blocks = [self.title]
        for section in self.sections:
            rows, numeric, lines = section.cells()
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            pads = [str.rjust if right else str.ljust for right in numeric]
            table = ["  ".join(map(operator.call, pads, row, widths)).rstrip() for row in rows]
            text = list(map(_WRAPPER.fill, lines))
            heading = [f"{section.heading}:"] if section.heading else []
            blocks.append("\n".join(heading + table + text))
        return "\n\n".join(blocks)

    def as_latex(self) -> str:
        """The report for a paper, with every row of every table.

        It needs the package booktabs, and longtable for a table of over 40 rows.
        """
        parts = (latex.section(each.heading, *each.cells(whole=True)) for each in self.sections)
        return latex.report(self.title, parts)

    def _repr_html_(self) -> str:
        parts = [f"<h4>{html.escape(self.title)}</h4>"]
        for section in self.sections:
            rows, numeric, lines = section.cells()
            if section.heading:
                heading = html.escape(section.heading)
                parts.append(f"<p style='margin:0.8em 0 0.2em'><b>{heading}</b></p>")
            if rows:
                head = f"<thead>{_html_row(rows[0], numeric, 'th')}</thead>"
                body = "".join(_html_row(row, numeric, "td") for row in rows[1:])
                parts.append(f"<table style='margin:0'>{head}<tbody>{body}</tbody></table>")
            if lines:
                text = "<br>".join(map(html.escape, lines))
                parts.append(f"<p style='margin:0.5em 0;white-space:pre-wrap'>{text}</p>")
        # The classes keep MathJax from reading a dollar sign in a name as mathematics.
        return f"<div class='shapegam tex2jax_ignore mathjax_ignore'>{''.join(parts)}</div>"


def _html_row(row: list[str], numeric: list[bool], tag: str) -> str:
    styles = (_STYLE + ("right" if right else "left") for right in numeric)
    cells = map(f"<{tag} style='{{}}'>{{}}</{tag}>".format, styles, map(html.escape, row))
    return f"<tr>{''.join(cells)}</tr>"


class Summarised:
    """A result that is immutable and shows itself as its summary."""

    def summary(self) -> Summary:
        """The report on this result."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") or name in vars(self):
            raise AttributeError(f"A {type(self).__name__} is immutable; {name} cannot be set.")
        super().__setattr__(name, value)
