"""Formula text to terms: patsy's algebra, with `.`, backticks, dotted names and no size limit."""

import itertools
import keyword
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapegam.errors import FormulaError
from shapegam.formula.table import Table

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<quoted>`[^`]+`)
      | (?P<number>\d+L\b|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d+)?)
      | (?P<package>(?:base|stats|splines|mgcv)::)
      | (?P<name>\.?[^\W\d][\w.\u0300-\u036f]*)
      | (?P<symbol>\*\*|//|&&|\|\||%in%|%/%|%%|[=!<>]=|\S)""",
    re.VERBOSE,
)
_OPERATORS = ("~", "+", "-", "*", "/", ":", "**", "%in%")
_BARS = ("|", "||")
_NO_BARS = "A random effect needs its own brackets, as in (1 | g). A logical or goes inside I()."
CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    """A piece of the formula. For a column, `text` is as typed and `column` is its name."""

    kind: str
    text: str
    at: int
    column: str = ""


@dataclass(frozen=True)
class Atom:
    """One operand of the algebra: a column, a call or the dot. Equal if they mean the same."""

    source: str  # Python, with each column as Q('name')
    tokens: tuple[Token, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)

    @classmethod
    def of(cls, tokens: tuple[Token, ...]) -> "Atom":
        """The atom that these tokens spell."""
        return cls(" ".join(f"Q({t.column!r})" if t.column else t.text for t in tokens), tokens)

    @classmethod
    def of_column(cls, name: str) -> "Atom":
        """The atom of a column."""
        return cls(f"Q({name!r})", (Token("column", name, 0, name),))

    @property
    def function(self) -> str:
        """The function, if the atom is one call."""
        tokens = self.tokens
        opened = len(tokens) > 2 and tokens[1].text == "("
        called = opened and _closing(tokens, 1) == len(tokens) - 1
        return tokens[0].text if called else ""

    def arguments(self) -> tuple[list["Atom"], dict[str, "Atom"]]:
        """The positional and keyword arguments of that call."""
        pieces: list[list[Token]] = [[]]
        at = 2
        while at < len(self.tokens) - 1:
            end = _closing(self.tokens, at) if self.tokens[at].text in CLOSERS else at
            if self.tokens[at].text == "," and not self.tokens[at].column:
                pieces.append([])
            else:
                pieces[-1] += self.tokens[at : end + 1]
            at = end + 1
        named = [piece for piece in pieces if len(piece) > 2 and piece[1].text == "="]
        unnamed = [Atom.of(tuple(piece)) for piece in pieces if piece and piece not in named]
        return unnamed, {piece[0].text: Atom.of(tuple(piece[2:])) for piece in named}


Term = tuple[Atom, ...]
Terms = dict[frozenset[Atom], Term]


def random_atom(groups: Sequence[Atom], by: Atom | None) -> Atom:
    """The call re(a:b, by=x)."""
    left, colon, comma, equals, right = (Token("symbol", text, 0) for text in "(:,=)")
    crossed = [token for atom in groups for token in (colon, *atom.tokens)][1:]
    slope = () if by is None else (comma, Token("name", "by", 0), equals, *by.tokens)
    return Atom.of((Token("name", "re", 0), left, *crossed, *slope, right))


def _closing(tokens: tuple[Token, ...], opening: int) -> int:
    """Where the bracket at `opening` closes, or -1."""
    depth = 0
    for at in range(opening, len(tokens)):
        if tokens[at].kind == "symbol":
            depth += (tokens[at].text in CLOSERS) - (tokens[at].text in CLOSERS.values())
        if depth == 0:
            return at
    return -1


def tokenise(formula: str, table: Table) -> tuple[Token, ...]:
    """Split the text, and mark each name that is a column and is not being called."""
    raw = [Token(m.lastgroup or "", m.group(), m.start()) for m in _TOKEN.finditer(formula)]
    raw = [token for token in raw if token.kind != "package"]
    raw += [Token("end", "", len(formula))] * 3
    tokens: list[Token] = []
    at = 0
    while raw[at].kind != "end":
        token, following = raw[at], raw[at + 1].text
        quoting = (token.text, following, raw[at + 2].kind, raw[at + 3].text)
        if quoting == ("Q", "(", "string", ")"):
            name = re.sub(r"\\(['\"\\])", r"\1", raw[at + 2].text[1:-1])
            tokens.append(Token("column", f"Q({raw[at + 2].text})", token.at, _known(name, table)))
            at += 3
        elif token.kind == "quoted":
            name = token.text[1:-1]
            tokens.append(Token("column", name, token.at, _known(name, table)))
        elif token.kind == "name" and following != "=":
            after_operand = bool(tokens) and (tokens[-1].kind != "symbol" or tokens[-1].text == ")")
            is_operator = after_operand and keyword.iskeyword(token.text)
            tokens += [token] if is_operator else _name(token, following == "(", table)
        elif token.text == ".":
            tokens.append(token._replace(kind="dot"))
        else:
            tokens.append(token._replace(text="**") if token.text == "^" else token)
        at += 1
    return tuple(tokens)


def _spelling(name: str, table: Table) -> str:
    """The column of this name, however its accents are composed; or nothing."""
    forms = name, name.strip(), *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next((form for form in forms if form in table.names), "")


def _known(name: str, table: Table) -> str:
    if not (column := _spelling(name, table)):
        raise table.unknown(name)
    return column


def _name(token: Token, called: bool, table: Table) -> list[Token]:
    """The longest dotted prefix that is a column, and then its attributes."""
    parts = token.text.split(".")
    for count in range(len(parts) - called, 0, -1):
        prefix = ".".join(parts[:count])
        if column := _spelling(prefix, table):
            rest = token.text[len(prefix) :]
            own = Token("column", prefix, token.at, column)
            return [own, Token("name", rest, token.at)] if rest else [own]
    return [token]


class Parser:
    """Recursive descent that loops over sums, so that only brackets nest.

    `dot` lists the columns that `.` stands for. The intercept is the term with no atoms.
    """

    def __init__(self, formula: str, tokens: tuple[Token, ...], dot: list[str]) -> None:
        self.formula, self.tokens, self.dot, self.at = formula, tokens, dot, 0
        self.intercept = self._adding = True

    def fail(self, message: str) -> FormulaError:
        """An error with a caret under the current token."""
        at = self.tokens[self.at].at if self.at < len(self.tokens) else len(self.formula)
        first = max(at - 60, 0)
        excerpt = self.formula[first : at + 40].replace("\n", " ")
        return FormulaError(f"{message}\n    {excerpt}\n    {' ' * (at - first)}^")

    def _peek(self) -> str:
        here = self.tokens[self.at : self.at + 1]
        return here[0].text if here and here[0].kind == "symbol" else ""

    def _accept(self, *operators: str) -> str:
        found = self._peek() if self._peek() in operators else ""
        self.at += bool(found)
        return found

    def response(self) -> Atom:
        """Read up to and including the tilde."""
        if self._peek() == "~":
            raise self.fail("The formula needs a response, as in 'y ~ cvx(x)'.")
        atom = self._atom()
        if not self._accept("~"):
            raise self.fail("Expected one response and '~', as in 'y ~ cvx(x)' or 'I(a / b) ~ x'.")
        return atom

    def terms(self) -> list[Term]:
        """Read the right-hand side."""
        terms = self._sum()
        if self.at < len(self.tokens):
            raise self.fail("Expected '+' or the end of the formula.")
        return list(terms.values())

    def _sum(self) -> Terms:
        terms: Terms = {}
        sign = self._accept("+", "-") or "+"
        while sign:
            sign = "-" if (sign == "-") != bool(self._accept("-")) else "+"
            here = self.tokens[self.at : self.at + 1]
            outer, self._adding = self._adding, self._adding == (sign == "+")
            if here and here[0].kind == "number":
                if here[0].text not in ("0", "1"):
                    raise self.fail("Only 0 and 1 may stand alone; put arithmetic inside I().")
                self.intercept = (here[0].text == "1") == self._adding
                self.at += 1
                if self._peek() in _BARS:
                    raise self.fail(_NO_BARS)
            elif sign == "+":
                for key, term in self._product().items():
                    terms.setdefault(key, term)
            else:
                for key in self._product():
                    terms.pop(key, None)
            self._adding, sign = outer, self._accept("+", "-")
        return terms

    def _product(self) -> Terms:
        terms = self._interaction()
        while operator := self._accept("*", "/"):
            right = self._interaction()
            if operator == "*":
                terms = _collect(*terms.values(), *right.values(), *_cross(terms, right).values())
            else:
                everything = _collect(sum(terms.values(), ()))
                terms = _collect(*terms.values(), *_cross(everything, right).values())
        return terms

    def _interaction(self) -> Terms:
        terms = self._cross()
        while self._accept("%in%"):
            terms = _cross(terms, _collect(sum(self._cross().values(), ())))
        return terms

    def _cross(self) -> Terms:
        intercept, terms = self.intercept, self._power()
        while self._accept(":"):
            terms = _cross(terms, self._power())
            self.intercept = intercept  # as in patsy, the 0 of (0 + g):x is only about coding g
        return terms

    def _power(self) -> Terms:
        first = self.at
        base = terms = self._operand()
        if self._accept("**"):
            if self.at == len(self.tokens) or not self.tokens[self.at].text.isdigit():
                raise self.fail("A power of terms needs a whole number; for arithmetic use I().")
            if len(base) == 1 and self.tokens[first].text != "(":
                raise self.fail("A power of one term is that term; for arithmetic write I(x^2).")
            for _ in range(min(int(self.tokens[self.at].text), len(base)) - 1):
                terms = _collect(*terms.values(), *_cross(base, terms).values())
            self.at += 1
        return terms

    def _bar(self) -> int:
        """The place of a bar that stands directly inside the bracket here, or 0."""
        end, at = _closing(self.tokens, self.at) if self._peek() == "(" else 0, self.at + 1
        while 0 < at < end:
            token = self.tokens[at]
            if token.kind == "symbol" and token.text in _BARS:
                return at
            opens = token.kind == "symbol" and token.text in CLOSERS
            at = (_closing(self.tokens, at) if opens else at) + 1
        return 0

    def _random(self, bar: int) -> Terms:
        """lme4's (1 | g) and its like, as calls of re()."""
        end, tokens = _closing(self.tokens, self.at), self.tokens
        sides = tokens[self.at + 1 : bar], tokens[bar + 1 : end]
        left, right = (Parser(self.formula, side, []) for side in sides)
        self.at = bar
        if not all(sides) or any(token.kind == "dot" for side in sides for token in side):
            raise self.fail("Expected a random effect such as (1 | g) or (0 + x | g).")
        slopes, groupings = left.terms(), right.terms()
        effects: list[Atom | None] = [None] if left.intercept else []
        effects += [term[0] for term in slopes]
        if any(len(term) > 1 for term in slopes):
            raise self.fail("A random slope is on one column; for a product write I(a * b).")
        if not (effects and groupings):
            raise self.fail("Expected a random effect such as (1 | g) or (0 + x | g).")
        if len(effects) > 1 and tokens[bar].text == "|":
            own, groups = map(_typed, sides)
            apart = ("1" if by is None else f"0 + {_typed(by.tokens)}" for by in effects)
            raise self.fail(
                "Correlated random effects are not supported. For independent ones write "
                f"{' + '.join(f'({each} | {groups})' for each in apart)}, or ({own} || {groups}). "
                "A logical or goes inside I()."
            )
        self.at = end + 1
        return _collect(*((random_atom(groups, by),) for groups in groupings for by in effects))

    def _operand(self) -> Terms:
        if bar := self._bar():
            return self._random(bar)
        if self._accept("("):
            terms = self._sum()
            if not self._accept(")"):
                raise self.fail("Expected ')'.")
            return terms
        atom = self._atom()
        if atom.source == ".":
            return _collect(*((Atom.of_column(name),) for name in self.dot))
        return _collect((atom,))

    def _atom(self) -> Atom:
        first = self.at
        while self.at < len(self.tokens) and self._peek() not in (*_OPERATORS, ")"):
            token = self.tokens[self.at]
            if self._peek() in _BARS:
                raise self.fail(_NO_BARS)
            if self._peek() in CLOSERS:
                if (end := _closing(self.tokens, self.at)) < 0:
                    raise self.fail("This bracket is never closed.")
                self.at = end
            elif self.at > first and _juxtaposed(self.tokens[self.at - 1], token):
                raise self.fail("Expected '+' here. A name with spaces goes in `backticks`.")
            self.at += 1
        if self.at == first:
            raise self.fail("Expected a column or a call here.")
        return Atom.of(self.tokens[first : self.at])


def _typed(tokens: Sequence[Token]) -> str:
    return "".join(token.text for token in tokens).replace("+", " + ")


def _juxtaposed(first: Token, second: Token) -> bool:
    return "symbol" not in (first.kind, second.kind) and not second.text.startswith(".")


def _collect(*terms: Term) -> Terms:
    collected: Terms = {}
    for term in terms:
        unique = term if len(term) == 1 else tuple(dict.fromkeys(term))
        collected.setdefault(frozenset(term), unique)
    return collected


def _cross(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > 1_000_000:
        raise FormulaError("The formula expands to over 1,000,000 interactions; name fewer terms.")
    return _collect(*(a + b for a, b in itertools.product(left.values(), right.values())))
