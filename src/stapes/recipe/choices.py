"""Telling the settings that a user chose from those that a recipe merely inherits.

A recipe's sources come in order: the recipes that it extends, its own file, params.yaml, and the
command line. Only a setting that the user chose is refused for being idle.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stapes.config import Formerly, Settings
from stapes.config.assignments import Assignment, Key, read_assignments
from stapes.io.resources import TEMPLATE
from stapes.recipe.auto import AUTO


@dataclass(frozen=True)
class Choices:
    """Where a recipe's values came from. That plays no part in whether two recipes are equal.

    Attributes:
        assignments: Those of all its sources, in order.
        noted_keys: The keys that `Recipe.note_for_training` listed, if the recipe was read from the
            `train` stage's settings file.
        recipe_name: The name or the path that it was loaded by.
    """

    assignments: Sequence[Assignment] = field(default=(), compare=False)
    noted_keys: Sequence[str] = field(default=(), compare=False)
    recipe_name: str = field(default="", compare=False)

    def users_assignment(self, key: str) -> Assignment | None:
        """The assignment that gave a dotted key its value. None if none did, or a shipped one."""
        to_key = [a for a in self.assignments if ".".join(a.key) == key]
        return to_key[-1] if to_key and not _is_shipped(to_key[-1]) else None

    def split_after(self, source: str) -> tuple[Sequence[Assignment], Sequence[Assignment]]:
        """The assignments up to the end of that source, and those of later sources."""
        end = 1 + max(index for index, a in enumerate(self.assignments) if a.source == source)
        return self.assignments[:end], self.assignments[end:]

    def is_written_by_stapes(self, source: str, recipe: Settings) -> bool:
        """Whether a source is a bundle's recipe or a stage's settings file, and not a person's.

        Those are recognised by listing every setting of each section that they have.

        Args:
            source: A file or an option, as in `Assignment.source`.
            recipe: The recipe as it stands at the end of that source.
        """
        listed = {a.key for a in self.assignments if a.source == source}
        sections = {key[0] for key in listed}
        expected = {key for key in _always_written(recipe) if key[0] in sections}
        return bool(expected) and expected <= listed


def _always_written(settings: Settings, prefix: Key = ()) -> Iterator[Key]:
    """Yield the keys that any release lists when it writes these settings out."""
    for name, declared in type(settings).model_fields.items():
        value = getattr(settings, name)
        if any(isinstance(mark, Formerly) for mark in declared.metadata):
            continue  # an earlier release's file may lack it
        if isinstance(value, Settings):
            yield from _always_written(value, (*prefix, name))
        elif value is not None and not isinstance(value, dict):
            yield *prefix, name


def _is_shipped(assignment: Assignment) -> bool:
    """Whether it comes from a recipe that Stapes ships, or is unchanged in a project's copy."""
    original = TEMPLATE / "recipes" / Path(assignment.source).name
    values = [assignment.value]
    if AUTO.get(".".join(assignment.key)) == assignment.value:
        values.append("auto")  # which starts from this value
    return original.is_file() and any(
        shipped.key == assignment.key and shipped.value in values
        for shipped in read_assignments(original)
    )


def value_and_default(settings: Settings, key: str) -> tuple[object, object]:
    """The value and the default of a dotted key. For an entry of a table, the default is None."""
    name, _, rest = key.partition(".")
    value = getattr(settings, name)
    if isinstance(value, Settings):
        return value_and_default(value, rest)
    return (value.get(rest), None) if rest else (value, type(settings).model_fields[name].default)
