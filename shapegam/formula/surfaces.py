"""How `te()` and `pairs()` are read, and which curves hold a surface's main effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from shapegam.constants import MOST_PAIRS
from shapegam.errors import FormulaError
from shapegam.formula.expressions import label_of, untrained
from shapegam.formula.spec import ShapeTerm, Spec
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.terms.shapes import MENUS, SHAPES

FUNCTIONS = "s", "inc", "dec"  # that make a surface of two arguments
_SHAPES = list(SHAPES)[2:]
_BASES = "cr", "cc", "bs", "ns", "poly"
_MAX_KNOTS = 50


def read(
    atom: Atom, arguments: Sequence[Atom], options: Mapping[str, Any]
) -> tuple[tuple[Atom, ...], tuple[str, ...]]:
    """A surface's two arguments, and the shape along each."""

    def refuse(why: str) -> FormulaError:
        return FormulaError(f"{label_of(atom)}: {why}")

    if any(each.function in _BASES for each in arguments):
        raise refuse(
            "a surface makes its own basis, so write te(a, b). For the unpenalised product of two "
            "bases, write cr(a, df=4):cr(b, df=4)."
        )
    if len(arguments) != 2 or any(each.source == "." for each in arguments):
        raise refuse("a surface needs two arguments. To let the data pair curves, add pairs().")
    for name in set(options) & {"sp", "levels", "period", "zero_at", "special"}:
        raise refuse(f"a surface does not take {name}=.")
    if options.get("smooth") is False or options.get("extrapolate") == "raise":
        raise refuse("a surface is always smooth, and extrapolates as 'linear' or 'flat'.")
    if not isinstance(knots := options.get("knots", 2), Integral) or int(knots) > _MAX_KNOTS:
        raise refuse(f"knots= is a count for each side, from 2 to {_MAX_KNOTS}.")
    inner, shapes = [], []
    for each in arguments:
        shape = "s" if atom.function == "te" else atom.function
        if each.function in MENUS:
            raise refuse("the shapes of a surface are given. Use auto() curves with pairs().")
        if each.function in _SHAPES:
            own, named = each.arguments()
            if len(own) != 1 or named or atom.function not in ("te", "s"):
                raise refuse("write a shape around one argument, as in te(inc(x), z, by=g).")
            shape, each = each.function, own[0]
        inner.append(each)
        shapes.append(shape)
    if inner[0] == inner[1]:
        raise refuse("its two arguments are the same.")
    return tuple(inner), tuple(shapes)


def most_pairs(atom: Atom, table: Table, scope: Mapping[str, Any]) -> int:
    """The `max` of pairs()."""
    arguments, named = atom.arguments()
    most = untrained(named["max"], table, scope).run(table) if "max" in named else MOST_PAIRS
    if arguments or set(named) - {"max"} or not isinstance(most, Integral) or int(most) < 1:
        raise FormulaError(
            f"{label_of(atom)}: pairs() takes only max=, a count from 1 up. For a pair that you "
            "know of, write te(x, z)."
        )
    return int(most)


def with_hosts(terms: Sequence[ShapeTerm], pairs: bool) -> list[ShapeTerm]:
    """The terms with each surface's hosts, and with the curves that `pairs` may join."""
    curves = {
        (term.features[0], term.by, term.level, term.output): j
        for j, term in enumerate(terms)
        if term.kind in ("smooth curve", "exact curve") and term.zero_at is None
    }
    found, seen = list[ShapeTerm](), set()
    for term in terms:
        group = term.by, term.level, term.output
        if term.shapes:
            hosts = tuple(curves.get((feature, *group)) for feature in term.features)
            if (key := (frozenset(term.features), group)) in seen:
                raise FormulaError(f"The surface of {term.label} appears twice. Keep one.")
            seen.add(key)
            for host in (terms[j] for j in hosts if j is not None):
                _check_smooth(host, f"{term.function}({term.label})")
            term = replace(term, hosts=hosts)
        elif pairs and term.by is None and curves.get((term.features[0], *group)) == len(found):
            _check_smooth(term, "pairs()")
            term = replace(term, pairable=True)
        found.append(term)
    # A variable that interacts is not absent, even if its average effect is.
    for j in {host for term in found for host in term.hosts if host is not None}:
        found[j] = replace(found[j], menu=tuple(s for s in found[j].menu if s != "zero") or ("s",))
    if pairs and any(term.output for term in terms):
        several = "a multinomial of over two classes, or several quantiles"
        raise FormulaError(f"pairs() is not for {several}. Write te(x, z).")
    if pairs and sum(term.pairable for term in found) < 2:
        raise FormulaError(
            "pairs() joins the formula's curves, so it needs two without by=, period= or zero_at=, "
            "as in 'y ~ s(.) + pairs()'."
        )
    return found


def _check_smooth(curve: ShapeTerm, beside: str) -> None:
    if not curve.smooth:
        raise FormulaError(f"{beside} needs a smooth curve of {curve.label}; drop smooth=False.")


def with_pairs(spec: Spec, pairs: Sequence[tuple[int, int]]) -> Spec:
    """The specification with a surface for each pair of its curves."""
    more = []
    for hosts in pairs:
        curves = [spec.terms[j] for j in hosts]
        label, features = ",".join(c.label for c in curves), tuple(c.features[0] for c in curves)
        own = ShapeTerm("found pair", label, "pairs", features, ("s",), shapes=("s", "s"))
        more.append(replace(own, hosts=hosts))
    return replace(spec, terms=(*spec.terms, *more))
