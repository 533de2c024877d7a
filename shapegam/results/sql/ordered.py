"""One of several quantiles in SQL, kept in order as `Order.applied` keeps it."""

from shapegam.losses.order import Order
from shapegam.results.sql import nodes as q
from shapegam.results.sql.nodes import Node
from shapegam.results.sql.predictor import Predictor


def ordered_link(predictor: Predictor, order: Order, place: int) -> Node:
    """It holds only the levels from each part's pivot to this one."""

    def further(up: bool, own: Node, other: Node, floor: float) -> Node:
        return predictor.engine.extreme(up, [own, q.shifted(other, -floor)])

    def value(k: int, bend: int, share: float) -> Node:
        if len(order.parts) == 1:
            return predictor.link(k)
        rest = q.multiply(predictor.link(k, order.terms_of(0)), share)
        return q.add(predictor.link(k, order.terms_of(bend), parametric=False), rest)

    levels = range(len(predictor.model.beta))
    held = (p.held([value(k, p.bend, p.share) for k in levels], further) for p in order.parts)
    return q.total([each[place] for each in held])
