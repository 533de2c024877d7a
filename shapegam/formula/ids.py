"""The labels of a random effect's groups, which one table holds as numbers and another as text.

Any unknown label is a new group, so a known one in another form would lose its effect unnoticed.
"""

import re
from collections.abc import Sequence
from typing import Any

from shapegam.errors import InputError

_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")
_PADDED = re.compile(r"([-+]?[0-9]+)(\.0*)?")


def as_id(label: Any) -> Any:
    """The whole number that a text spells in the usual way; any other label as it is."""
    return int(found[1]) if isinstance(label, str) and (found := _WHOLE.fullmatch(label)) else label


def _loosely(label: Any) -> Any:
    """What is left of a label that has been through a text file."""
    text = str(label).removesuffix(" 00:00:00")
    return int(found[1]) if (found := _PADDED.fullmatch(text)) else text


def stripped_ids(levels: Sequence[Any]) -> list[int]:
    """The numbers that are no level, but that levels such as '007' turn into."""
    known, loose = set(map(as_id, levels)), dict.fromkeys(map(_loosely, levels))
    return [each for each in loose if isinstance(each, int) and each not in known]


def check_distinct(name: str, levels: Sequence[Any]) -> None:
    """Refuse training labels that hold one id in two forms."""
    numbers = {label for label in levels if not isinstance(label, str)}
    first: dict[Any, Any] = {}
    for label in (each for each in levels if isinstance(each, str)):
        other = first.setdefault(as_id(label), label)
        if numbers and _loosely(label) in numbers:
            other = _loosely(label)
        if other != label:
            raise InputError(
                f"{name} has both {other!r} and {label!r}, which would be two groups. "
                "Convert its labels to one type, as with pd.to_numeric or astype(str)."
            )


def id_codes(name: str, labels: Sequence[Any], levels: Sequence[Any]) -> list[int]:
    """Each label's place among the training levels; a new one's is after the last."""
    place = {level: code for code, level in enumerate(levels)}
    if unknown := [label for label in labels if label not in place]:
        ids = {as_id(level): code for level, code in place.items()}
        near = {_loosely(level): level for level in levels}
        for label in unknown:
            place[label] = ids.get(as_id(label), len(levels))
            like = near.get(_loosely(label)) if place[label] == len(levels) else None
            # Among texts, '007' may well be another group than '7'.
            padded = isinstance(as_id(label), str) and _PADDED.fullmatch(label)
            if like is not None and not (padded and isinstance(like, str)):
                raise InputError(
                    f"{name} has {label!r}, where training had {like!r}. Write its labels as in "
                    "training; as they are, known groups would count as new ones."
                )
    return [place[label] for label in labels]
