"""Sorts a formula's terms into shape terms, offsets and parametric terms, and checks options."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from shapegam.errors import FormulaError, InputError, check_choice, listing, suggestion
from shapegam.formula import surfaces
from shapegam.formula.curve_options import CURVE_OPTIONS, check_curve_options
from shapegam.formula.expressions import label_of, untrained
from shapegam.formula.follow_up import read_strata, read_surv
from shapegam.formula.random_terms import RandomRequest, distinct, for_dot, read_random
from shapegam.formula.syntax import Atom, Parser, Term, Token, tokenise
from shapegam.formula.table import Table
from shapegam.formula.vocabulary import FACTOR_MAKERS
from shapegam.terms import TERMS
from shapegam.terms.shapes import MENUS, SHAPES

MISSING_RULES = ("drop", "raise", "level")
MAX_KNOTS = 1000
_OPTIONS = ("smooth", "missing", "knots", "sp", "extrapolate", "by", "levels", "shapes")


@dataclass(frozen=True, eq=False)
class Request:
    """A shape term as the user wrote it."""

    function: str
    arguments: tuple[Atom, ...]
    menu: tuple[str, ...]
    by: Atom | None = None
    options: dict[str, Any] = field(default_factory=dict)
    by_dot: bool = False
    shapes: tuple[str, ...] = ()  # along each argument of a surface


@dataclass(eq=False)
class Parsed:
    """A formula's parts. `dotted` holds the atoms of the columns that `.` stands for."""

    response: Atom
    intercept: bool
    parametric: list[Term]
    requests: list[Request]
    offsets: list[Atom]
    dotted: set[Atom]
    trials: Atom | None = None  # of a cbind() response
    response_label: str = ""
    most_pairs: int = 0
    random: list[RandomRequest] = field(default_factory=list)
    times: list[Atom] = field(default_factory=list)  # of a Surv() response
    strata: list[Atom] = field(default_factory=list)

    def open_main_effects(self) -> None:
        """Turn each plain term of one atom into an `auto` term; `C()` factors stay as they are."""
        main = [term for term in self.parametric if len(term) == 1 and term[0].function != "C"]
        for term in main:
            bare = len(term[0].tokens) == 1
            self.requests.append(Request("auto", term, MENUS["auto"], by_dot=bare))
        self.parametric = [t for t in self.parametric if len(t) > 1 or t[0].function == "C"]


def _own_terms() -> set[str]:
    """The functions that make a term by themselves."""
    return {*list(SHAPES)[2:], *MENUS, *TERMS, "offset", "te", "pairs", "re", "strata"}


def parse(formula: str, table: Table, scope: Mapping[str, Any], reserved: set[str]) -> Parsed:
    """Read a formula. `reserved` columns, such as the weights, are not part of `.`."""
    if not isinstance(formula, str):
        advice = "pass text such as 'y ~ cvx(x)' first, then the data"
        raise FormulaError(f"The formula is a {type(formula).__name__}; {advice}.")
    tokens = tokenise(formula, table)
    dots = sum(token.kind == "dot" for token in tokens)
    plain, dot = _dot_columns(formula, table, reserved) if dots else ([], [])
    parser = Parser(formula, tokens, plain)
    response, terms = parser.response(), parser.terms()
    parsed = Parsed(response, parser.intercept, [], [], [], set(map(Atom.of_column, plain)))
    own_terms = _own_terms()
    for term in terms:
        special = [atom for atom in term if atom.function in own_terms]
        if any(atom.function == "strata" for atom in special):
            parsed.strata += [atom for atom in read_strata(term) if atom not in parsed.strata]
            continue
        if special and len(term) > 1:
            raise FormulaError(
                f"{':'.join(map(label_of, term))}: {special[0].function}() cannot be part of an "
                "interaction. For a curve per group write cvx(x, by=g)."
            )
        if not special:
            parsed.parametric.append(term)
        elif term[0].function == "re":
            parsed.random = distinct(parsed.random + read_random(term[0], formula), response)
        elif term[0].function == "offset":
            arguments, options = term[0].arguments()
            if len(arguments) != 1 or options:
                raise FormulaError(f"{label_of(term[0])}: offset() takes one argument.")
            parsed.offsets += arguments
        elif term[0].function == "pairs":
            parsed.most_pairs = surfaces.most_pairs(term[0], table, scope)
        else:
            parsed.requests += _requests(term[0], dot, table, scope)
    if response.function == "Surv":
        # A hazard ratio has no level, so factors are coded as beside an intercept, as in R.
        (parsed.times, parsed.response), parsed.intercept = read_surv(response), True
        _refuse_repeats(replace(parsed, response=parsed.times[-1]))
    _refuse_repeats(parsed)
    if response.function == "cbind":
        parsed.response_label = label_of(response)
        parsed.response, parsed.trials = _share_and_trials(response)
    return parsed


def _share_and_trials(response: Atom) -> tuple[Atom, Atom]:
    """cbind(successes, failures) as the share of successes, and the number of trials."""
    arguments, named = response.arguments()
    if len(counts := [*arguments, *named.values()]) != 2:
        raise FormulaError(f"{label_of(response)} needs two columns: successes, then failures.")
    left, right, plus, over = (Token("symbol", text, 0) for text in "()+/")
    hits, misses = ((left, *atom.tokens, right) for atom in counts)
    trials = (*hits, plus, *misses)
    return Atom.of((*hits, over, left, *trials, right)), Atom.of(trials)


def _dot_columns(formula: str, table: Table, reserved: set[str]) -> tuple[list[str], list[str]]:
    """The columns of a plain dot, and those of a dot inside a shape function.

    Both are every column not otherwise used. As in R, a column stays when it is in an interaction,
    and in a plain dot also when it is inside an expression such as `I(a^2)`.
    """
    tokens = tokenise(formula, table)
    parser = Parser(formula, tokens, [])
    response = parser.response()
    terms = [each for term in parser.terms() for each in for_dot(term)]
    in_interactions = {atom for term in terms if len(term) > 1 for atom in term}
    in_terms = [response, *(atom for term in terms if len(term) == 1 for atom in term)]
    used = {token.column for token in tokens}
    used -= {token.column for atom in in_interactions for token in atom.tokens}
    used |= {token.column for atom in in_terms for token in atom.tokens} | reserved
    for before, token in pairwise(tokens):
        removed_name = before.text == "-" and token.kind == "name"
        sources = (atom.source for term in terms for atom in term)
        if removed_name and token.text not in "".join(sources) and f"{token.text}(" not in formula:
            raise table.unknown(token.text)
    # A separator at the end of each line leaves an empty column with no name.
    used |= {n for n in table.names if n[:9] == "Unnamed: " and np.isnan(table[n].values).all()}
    claiming = (*_own_terms(), *FACTOR_MAKERS, "as.factor", "as.ordered")
    claimed = [response, *(a for a in in_terms if a.function in claiming or len(a.tokens) == 1)]
    computed = {token.column for atom in in_terms for token in atom.tokens}
    computed -= {token.column for atom in claimed for token in atom.tokens} | reserved
    removed = (token for sign, token in pairwise(tokens) if sign.text == "-")
    computed -= {token.column for token in removed if _at_top(tokens, token)}
    free = [name for name in table.names if name not in used or name in computed]
    return free, [name for name in free if name not in computed]


def _at_top(tokens: tuple[Token, ...], token: Token) -> bool:
    """Whether a token stands outside all brackets."""
    before = [t.text for t in tokens if t.at < token.at and not t.column]
    return before.count("(") == before.count(")")


def _requests(atom: Atom, dot: list[str], table: Table, scope: Mapping[str, Any]) -> list[Request]:
    function = atom.function
    arguments, written = atom.arguments()
    for name in written:
        if name not in (known := _OPTIONS + CURVE_OPTIONS):
            hint = suggestion("knots" if name == "k" else name, known)
            raise FormulaError(
                f"{label_of(atom)} has no option {name}=.{hint} Options are {listing(known, 12)}."
            )
    by = written.pop("by", None)
    options = {name: untrained(atom, table, scope).run(table) for name, atom in written.items()}
    try:
        _check_options(options)
        check_curve_options(function, options)
        menu = _menu(function, options.get("shapes"))
    except InputError as error:
        raise FormulaError(f"{label_of(atom)}: {error}") from None
    if function == "te" or (len(arguments) > 1 and function in surfaces.FUNCTIONS):
        inner, shapes = surfaces.read(atom, arguments, options)
        return [Request(function, inner, ("s",), by, options, shapes=shapes)]
    if len(arguments) != 1 and (not function.endswith(("cvx", "ccv")) or not arguments):
        raise FormulaError(
            f"{label_of(atom)} needs one argument; only te(), cvx(), inc_ccv() and their like take "
            "several."
        )
    if len(arguments) > 1 and (by or set(options) - {"smooth", "sp", "missing"}):
        raise FormulaError(f"{label_of(atom)}: a joint term takes only smooth=, sp= and missing=.")
    if options.get("smooth") is False and function == "s":
        raise FormulaError(f"{label_of(atom)}: s() is always smooth. For no penalty write sp=0.")
    request = Request(function, tuple(arguments), menu, by, options)
    if arguments[0].source != ".":
        return [request]
    return [replace(request, arguments=(Atom.of_column(name),), by_dot=True) for name in dot]


def _check_options(options: dict[str, Any]) -> None:
    check_choice("missing", options.get("missing", "drop"), MISSING_RULES)
    check_choice("extrapolate", options.get("extrapolate", "linear"), ("linear", "flat", "raise"))
    if not isinstance(options.get("smooth", True), bool):
        raise InputError(f"smooth={options['smooth']!r} must be True or False.")
    sp, knots = options.get("sp"), options.get("knots")
    if sp is not None and not (isinstance(sp, Real) and 0 <= float(sp) < np.inf):
        raise InputError(f"sp={sp!r} must be a number from 0 up.")
    if knots is None or (isinstance(knots, Integral) and 2 <= int(knots) <= MAX_KNOTS):
        return
    places = np.asarray(knots)
    numbers = places.ndim == 1 and places.dtype.kind in "fiu"
    if not (numbers and np.isfinite(places).all() and len(places) <= MAX_KNOTS):
        raise InputError(
            f"knots={knots!r:.60} must be a count from 2 to {MAX_KNOTS:,}, or a list of positions."
        )
    options["knots"] = tuple(places.astype(float).tolist())


def _menu(function: str, shapes: Any) -> tuple[str, ...]:
    if shapes is None:
        return MENUS.get(function, (function if function in SHAPES else "s",))
    if function not in MENUS:
        raise InputError("only auto() and mono() take shapes=.")
    shapes = [shapes] if isinstance(shapes, str) or not np.iterable(shapes) else list(shapes)
    if shapes == ["all"]:
        return tuple(SHAPES)
    for shape in shapes or [None]:
        check_choice("shapes", shape, SHAPES)
    return tuple(name for name in SHAPES if name in shapes)


def _refuse_repeats(parsed: Parsed) -> None:
    lines = [(term[0], None, None) for term in parsed.parametric if len(term) == 1]
    seen: dict[tuple[Atom, Atom | None, Any], str] = dict.fromkeys(lines, "a straight line")
    # A surface can stand beside a curve of one of its arguments, but beside nothing else of it.
    joint = (r for r in parsed.requests if len(r.arguments) > 1 and not r.shapes)
    whole = {*seen, *((atom, r.by, None) for r in joint for atom in r.arguments)}
    for request in sorted(parsed.requests, key=lambda request: bool(request.shapes)):
        for atom in request.arguments:
            if atom == parsed.response:
                raise FormulaError(
                    f"{label_of(atom)} is the response, so it cannot be a predictor too."
                )
            key = atom, request.by, request.options.get("period")
            if request.shapes and key not in whole:
                continue
            if key in seen:
                raise FormulaError(
                    f"{label_of(atom)} appears twice, as {seen[key]} and in "
                    f"{request.function}(). Keep one; auto() chooses a shape, and inc_cvx() and "
                    "its like ask for two at once."
                )
            seen[key] = f"{request.function}()"
    if (parsed.response,) in parsed.parametric:
        raise FormulaError(
            f"{label_of(parsed.response)} is the response, so it cannot be a predictor too."
        )
