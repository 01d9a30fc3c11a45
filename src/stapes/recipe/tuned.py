"""Keeping a value that the user set from being tuned: it is taken off the list `decode.tune`."""

from collections.abc import Sequence
from dataclasses import replace

from stapes.config.assignments import Assignment

TUNE_LIST = ("decode", "tune")


def overridden_by(assignments: Sequence[Assignment]) -> set[str]:
    """The names, as `decode.tune` has them, of what these assignments decide."""
    names = {a.key[1] for a in assignments if a.key[0] == "decode" and a.key[1:]}
    chooses_average = any(
        a.key in (("average", "choose"), ("average", "count")) for a in assignments
    )
    return names | {"average"} if chooses_average else names


def with_overrides_untuned(assignments: Sequence[Assignment]) -> list[Assignment]:
    """Take off `decode.tune` whatever a later source sets. A value beside the list is a start."""
    kept = list(assignments)
    for position, given in enumerate(kept):
        if given.key == TUNE_LIST and isinstance(given.value, list | tuple):
            fixed = overridden_by([a for a in kept[position:] if a.source != given.source])
            names = [name for name in given.value if str(name) not in fixed]
            kept[position] = replace(given, value=names, written=None)
    return kept
