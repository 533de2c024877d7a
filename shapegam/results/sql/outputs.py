"""From the linear predictors to the one value that was asked for."""

from typing import Any

from shapegam.errors import InputError, check_choice, listing, suggestion
from shapegam.results.model import Model
from shapegam.results.sql import nodes as q
from shapegam.results.sql.engines import Engine
from shapegam.results.sql.links import exponential, mean
from shapegam.results.sql.nodes import Node
from shapegam.results.sql.ordered import ordered_link
from shapegam.results.sql.predictor import Predictor


def prediction(model: Model, engine: Engine, kind: str, outcome: Any) -> Node:
    """The tree of a prediction of one kind."""
    check_choice("type", kind, ("response", "link", "class"))
    spec, predictor = model.spec, Predictor(model, engine)
    place = _place(model, kind, outcome)
    if kind == "response" and spec.response.kind in ("date", "duration"):
        raise InputError(
            f"The response {spec.response.label} is a {spec.response.kind}, which to_sql() does "
            "not give. type='link' gives the linear predictor, in days (since 1970 for a date)."
        )
    if model.loss.order and kind != "class":
        return q.cast(predictor.guarded(ordered_link(predictor, model.loss.order, place)))
    links = [predictor.link(k) for k in range(len(model.beta))]
    if kind == "class":
        return predictor.guarded(_likeliest(model, engine, links))
    if kind == "link" or model.loss.quantiles:
        sql = links[place]
    elif spec.outputs:  # odds against the outcome itself, which cannot give infinity / infinity
        own = (links := [*links, q.number(0)]).pop(place)
        odds = [exponential(engine, q.subtract(other, own)) for other in links]
        sql = q.divide(1, q.total([q.number(1), *odds]))
    else:
        sql = mean(engine, model.loss, links[0])
    return q.cast(predictor.guarded(sql))


def _place(model: Model, kind: str, outcome: Any) -> int:
    """Which of the columns of `predict` is wanted."""
    spec = model.spec
    if not spec.outputs or kind == "class":
        if outcome is not None:
            raise InputError("outcome= is for a multinomial, or for a list of quantiles.")
        return 0
    choices = spec.outputs if kind == "link" else spec.classes
    if outcome not in choices:
        hint = "" if outcome is None else suggestion(outcome, choices)
        other = ", or use type='class'" if model.loss.categorical else ""
        raise InputError(
            f"type={kind!r} has a value for each of {listing(choices)}, and an expression has one. "
            f"Name one of them with outcome={other}.{hint}"
        )
    return choices.index(outcome)


def _likeliest(model: Model, engine: Engine, links: list[Node]) -> Node:
    """The class. As in `predict`, a tie goes to the first."""
    classes = model.spec.classes
    if not model.loss.categorical:
        raise InputError(f"type='class' needs classes; the {model.loss.name} family has none.")
    if any(isinstance(each, str) for each in classes):
        labels = [q.text(str(each)) for each in classes]
    else:  # True and False are 1 and 0, which every engine has
        labels = [q.number(each) if each % 1 else q.integer(each) for each in classes]
    if not model.spec.outputs:
        return q.case([(q.greater(mean(engine, model.loss, links[0]), 0.5), labels[1])], labels[0])
    return q.case(
        zip(links, labels[:-1], strict=True), labels[-1], engine.extreme(True, [*links, 0])
    )
