"""The table of shapes. A new shape is a new row: the solvers read only its signs."""

from dataclasses import dataclass
from functools import cached_property

from shapegam.kernels.generators import EITHER, OFF


@dataclass(frozen=True)
class Shape:
    """A cone of curves, stated by the signs of its slope and of its changes of slope."""

    name: str
    meaning: str
    slope: int
    bend: int

    @property
    def monotone_only(self) -> bool:
        """Whether steps generate the cone; hinges generate all others."""
        return abs(self.slope) == 1 and self.bend == EITHER

    @property
    def hinge_signs(self) -> tuple[int, int]:
        """Signs of (x - t)+ and of (t - x)+. A hinge must not undo the sign of the slope."""
        if self.slope == EITHER or self.bend == OFF:
            return self.bend, self.bend
        return (self.bend, OFF) if self.slope == self.bend else (OFF, self.bend)

    @cached_property
    def size(self) -> int:
        """Rank by inclusion: a cone is larger than every cone inside it."""
        return sum(self.contains(other) for other in SHAPES.values())

    def contains(self, other: "Shape") -> bool:
        """Whether every curve of the other shape has this one too."""
        pairs = ((self.slope, other.slope), (self.bend, other.bend))
        return all(mine in (EITHER, theirs) or theirs == OFF for mine, theirs in pairs)


SHAPES = {
    shape.name: shape
    for shape in (
        Shape("zero", "absent", OFF, OFF),
        Shape("lin", "straight", EITHER, OFF),
        Shape("inc_cvx", "increasing, convex", 1, 1),
        Shape("inc_ccv", "increasing, concave", 1, -1),
        Shape("dec_cvx", "decreasing, convex", -1, 1),
        Shape("dec_ccv", "decreasing, concave", -1, -1),
        Shape("cvx", "convex", EITHER, 1),
        Shape("ccv", "concave", EITHER, -1),
        Shape("inc", "increasing", 1, EITHER),
        Shape("dec", "decreasing", -1, EITHER),
        Shape("s", "smooth", EITHER, EITHER),
    )
}

MENUS = {"auto": ("zero", "lin", "cvx", "ccv"), "mono": ("zero", "inc", "dec")}
