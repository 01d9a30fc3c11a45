"""A run's record of what was requested, and comparing that with today's request.

A run matches if the settings and the user's files agree, whatever the code derives from them. So a
release with a better audio reader or a new setting still finds every earlier run.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import to_jsonable_python

from stapes.config import build, former_value, leaves
from stapes.config.assignments import Assignment, spelt
from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.files import read_json, write_json
from stapes.recipe import Recipe
from stapes.recipe.auto import AUTO_LIST
from stapes.recipe.origin import Origin
from stapes.training.run_folder import REQUEST

VERSION = 1
# What a message calls a stage's output, when only its content is known to differ.
CONTENT = {"prepare": "the data", "cmvn": "the CMVN statistics", "vocab": "the vocabulary"}

# A request's parts. The keys are the stages up to `train`, and the dotted keys that name a model.
Parts = dict[str, Origin]


class Record(BaseModel):
    """The content of a run's `run.json`."""

    version: int = VERSION
    began: str = ""
    """When the run began, in UTC. Empty for a run of Stapes 0.1, or from another machine."""
    origins: dict[str, list[Origin]]
    """For each part, the origin that the run began with, and then those of the later requests that
    it has answered."""
    resolved: dict[str, JsonValue] = {}
    """The value that each `auto` setting was resolved to, by dotted key."""
    code: dict[str, str] = {}
    """For each version of Stapes that finished or reused the run, the digest of its source."""
    plugins: list[str] = []
    """The digests of the source of the plugins that it was finished with, if it used any."""

    @classmethod
    def load(cls, run: Path) -> Self:
        """Read the record in a run's folder. Raises StapesError if it is damaged."""
        remedy = f"Restore it, or move the run out of {run.parent}."
        try:
            return cls.model_validate(read_json(run / REQUEST, VERSION, remedy=remedy))
        except ValidationError:
            raise StapesError(f"{run / REQUEST}: is damaged. {remedy}") from None

    def save(self, run: Path) -> None:
        """Write the record into a run's folder."""
        write_json(run / REQUEST, self.model_dump())

    @property
    def first(self) -> Parts:
        """The request that the run began with."""
        return {part: origins[0] for part, origins in self.origins.items()}

    def has_seen(self, part: str, origin: Origin) -> bool:
        """Whether the run has already answered a request in which this part had this content."""
        known = self.origins.get(part, ())
        return any(each.made == origin.made or _began_early(each, origin) for each in known)


def _began_early(recorded: Origin, asked: Origin) -> bool:
    """Whether a warm start was taken from a run that has since finished, as the model asked for."""
    return bool(asked.made_from) and recorded.made == asked.made_from


def name_for(parts: Parts) -> str:
    """The digest that a new run's folder is named by. Runs are never looked up by it."""
    return digest({part: origin.request_digest for part, origin in parts.items()})


@dataclass(frozen=True)
class Request:
    """What the `train` stage is asked for now: the recipe, and the origin of each part."""

    recipe: Recipe
    parts: Parts

    def differences(self, record: Record) -> dict[str, str]:
        """How a run differs from this request. It is empty if the run answers the request.

        Returns:
            A description, such as `train.lr (0.004 there, 0.001 here)`, for each dotted key, source
                or part that differs.
        """
        differences: dict[str, str] = {}
        for part in {**self.parts, **record.origins}:
            if part not in self.parts or part not in record.origins:
                differences[part] = part
            else:
                # It is enough to agree with any one of the requests that the run has answered.
                candidates = (self.part_differences(part, known) for known in record.origins[part])
                nearest = min(candidates, key=len)
                differences |= nearest
        # Another family or type has other settings altogether, so name only that difference.
        for kind in [key for key in differences if key == "family" or key.endswith(".type")]:
            section = kind.removesuffix("type").removesuffix("family")
            if kind in differences and kind.startswith(("family", "model.")):
                differences.pop(AUTO_LIST, None)
                differences = {
                    k: v for k, v in differences.items() if k == kind or not k.startswith(section)
                }
        if "prepare" in differences or "the corpus" in differences:
            for derived in ("cmvn", "vocab"):  # other data explains why these differ
                differences.pop(derived, None)
        return differences

    def part_differences(self, part: str, recorded: Origin) -> dict[str, str]:
        """Like `differences`, for one part and one of the origins that a run recorded for it."""
        asked = self.parts[part]
        # The run was reused after a default had changed, though it trained with the old value. It
        # cannot answer a request that now sets the new value explicitly.
        if explicit := {
            key: self._in_words(key, run_value, asked)
            for key, run_value in recorded.in_run.items()
            if key in asked.chosen and asked.settings[key] == recorded.settings[key]
        }:
            return explicit
        if asked.made and asked.made == recorded.made:  # such as from a corpus that was saved again
            return {}
        if _began_early(recorded, asked):
            return {}
        if asked.is_unknown or recorded.is_unknown:
            return {part: CONTENT.get(part, part)}
        unequal = {
            key: run_value
            for key, run_value in self._unequal(recorded, asked).items()
            if key in asked.chosen or key in recorded.chosen
        }
        differences = {
            key: self._in_words(key, unequal[key], asked)
            for key in (self._with_effect(unequal) if part == "train" and unequal else unequal)
        }
        if AUTO_LIST in differences:  # the stored value of an `auto` setting is only a placeholder
            named = differences[AUTO_LIST]
            differences = {k: v for k, v in differences.items() if f"{k} (auto" not in named}
        names = {**asked.sources, **recorded.sources}
        changed = (name for name in names if asked.sources.get(name) != recorded.sources.get(name))
        return {name: f"the files of {name}" for name in changed} | differences

    def _in_words(self, key: str, run_value: JsonValue, asked: Origin) -> str:
        value = self._value(asked, key)
        if key == AUTO_LIST and isinstance(run_value, list) and isinstance(value, list):
            fixed = (f"{name} (auto there)" for name in run_value if name not in value)
            freed = (f"{name} (auto here)" for name in value if name not in run_value)
            return ", ".join([*fixed, *freed])
        return f"{key} ({spelt(run_value)} there, {spelt(value)} here)"

    def _with_effect(self, values: Mapping[str, JsonValue]) -> list[str]:
        """Of a run's values that differ from today's, the keys of those that are not idle.

        A different mask width, for example, trains the same model if there are no masks.
        """
        if "family" in values:
            return [*values]

        def in_effect(keys: Iterable[str]) -> dict[str, object]:
            changed = recipe_with(self.recipe, {key: values[key] for key in keys})
            return _values_by_key(changed.without_idle())

        with suppress(StapesError):  # the values may be for a section of another `type`
            requested, in_run = in_effect([]), in_effect(values)
            effective = [key for key in values if in_run.get(key) != requested.get(key)]
            # A setting that is reset as idle may be the reason that others are idle: a ramp that
            # starts after the run's end idles its own value. So check that these explain it all.
            if in_effect(effective) == in_run:
                return effective
        return [*values]

    def note_in(self, record: Record, parts: Parts | None = None) -> None:
        """Add this request, or only these parts of it, to the record of a run that answers it."""
        for part, origin in (parts or self.parts).items():
            if _began_early(record.first[part], origin):
                continue  # or the run would also answer others who ask for the finished weights
            in_run = self.defaults_of_its_time(record, part)
            if (noted := origin.adding(in_run=in_run)) not in record.origins[part]:
                record.origins[part].append(noted)

    def defaults_of_its_time(self, record: Record, part: str = "train") -> dict[str, JsonValue]:
        """The old defaults that a run trains with, by dotted key.

        These are its values of the settings that neither it nor this request chose, and whose
        defaults have changed since it began.
        """
        recorded, asked = record.first[part], self.parts[part]
        if asked.made and asked.made == recorded.made:  # the new defaults gave the same output
            return {}
        chosen = {*asked.chosen, *recorded.chosen}
        unequal = self._unequal(recorded, asked).items()
        return {key: value for key, value in unequal if key in asked.settings and key not in chosen}

    def _unequal(self, recorded: Origin, asked: Origin) -> dict[str, JsonValue]:
        """The recorded values that differ from today's. A setting that was removed is ignored."""
        keys = {**asked.settings, **recorded.settings}
        values = {key: self._value(recorded, key) for key in keys if key in self._former_values}
        return {key: value for key, value in values.items() if value != self._value(asked, key)}

    def _value(self, origin: Origin, key: str) -> JsonValue:
        return origin.settings.get(key, self._former_values[key])

    @cached_property
    def _former_values(self) -> dict[str, JsonValue]:
        """For each setting, its value in a record that lacks it."""
        return {
            ".".join(leaf.key): to_jsonable_python(former_value(leaf.field))
            for leaf in leaves(self.recipe)
        }


def _values_by_key(recipe: Recipe) -> dict[str, object]:
    return {".".join(leaf.key): to_jsonable_python(leaf.value) for leaf in leaves(recipe)}


def recipe_with(recipe: Recipe, values: Mapping[str, JsonValue]) -> Recipe:
    """A copy of the recipe with these values, by dotted key. Raises StapesError if invalid."""
    if not values:
        return recipe
    merged = _values_by_key(recipe) | dict(values)
    assignments = [Assignment(tuple(key.split(".")), v, "the run") for key, v in merged.items()]
    built = build(type(recipe), assignments)
    sections = {key.partition(".")[0] for key in values}
    return recipe.model_copy(update={name: getattr(built, name) for name in sections})
