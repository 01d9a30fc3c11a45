"""Telling the settings that a user chose from those that a recipe merely inherits.

A recipe's sources come in order: its ancestors, its file, params.yaml, and the command line.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stapes.assignments import Assignment, Key, read_assignments
from stapes.config import Formerly, Settings
from stapes.resources import TEMPLATE


@dataclass(frozen=True)
class Choices:
    """Where a recipe's values came from. That plays no part in whether two recipes are equal."""

    assignments: Sequence[Assignment] = field(default=(), compare=False)
    # Chosen settings that only training can judge, as a stage's settings file lists them.
    handed_on: Sequence[str] = field(default=(), compare=False)

    def last(self, key: str) -> Assignment | None:
        """The assignment that gave a dotted key its value, unless a recipe came with it."""
        given = [one for one in self.assignments if ".".join(one.key) == key]
        return given[-1] if given and not _is_shipped(given[-1]) else None

    def split_after(self, source: str) -> tuple[Sequence[Assignment], Sequence[Assignment]]:
        """The assignments up to the end of that source, and those of later sources."""
        end = 1 + max(index for index, one in enumerate(self.assignments) if one.source == source)
        return self.assignments[:end], self.assignments[end:]

    def is_written_by_stapes(self, source: str, recipe: Settings) -> bool:
        """Whether it lists every setting of each of its sections, as a bundle's recipe does, and a
        stage's settings file. `recipe` is what holds at the end of that source."""
        listed = {one.key for one in self.assignments if one.source == source}
        sections = {key[0] for key in listed}
        return all(key in listed for key in _always_written(recipe) if key[0] in sections)


def _always_written(settings: Settings, prefix: Key = ()) -> Iterator[Key]:
    for name, declared in type(settings).model_fields.items():
        value = getattr(settings, name)
        if any(isinstance(mark, Formerly) for mark in declared.metadata):
            continue  # an earlier release's file may lack it
        if isinstance(value, Settings):
            yield from _always_written(value, (*prefix, name))
        elif value is not None and not isinstance(value, dict):
            yield *prefix, name


def _is_shipped(assignment: Assignment) -> bool:
    """Whether it is a line of one of our recipes, or unchanged in a project's copy of that."""
    original = TEMPLATE / "recipes" / Path(assignment.source).name
    return original.is_file() and any(
        (one.key, one.value) == (assignment.key, assignment.value)
        for one in read_assignments(original)
    )


def value_and_default(settings: Settings, key: str) -> tuple[object, object]:
    """Of a dotted key. The default of a table's entry is None."""
    name, _, rest = key.partition(".")
    value = getattr(settings, name)
    if isinstance(value, Settings):
        return value_and_default(value, rest)
    return (value.get(rest), None) if rest else (value, type(settings).model_fields[name].default)
