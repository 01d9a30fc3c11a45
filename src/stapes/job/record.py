"""A run's record: what was asked for. A run is found by comparing it with what is asked for now.

Nothing that the code derives is compared, so a better audio reader or a new setting orphans no run.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import to_jsonable_python

from stapes.assignments import Assignment
from stapes.config import build, former_value, leaves
from stapes.digests import digest
from stapes.errors import StapesError
from stapes.files import read_json, write_json
from stapes.pipeline.origin import Origin
from stapes.pipeline.recipe import Recipe
from stapes.pipeline.sweeps import spelt
from stapes.training.runs import REQUEST

VERSION = 1
CONTENT = {"prepare": "the data", "cmvn": "the CMVN statistics", "vocab": "the vocabulary"}

# The parts of a request are the stages up to `train`, and the settings that name another model.
Parts = dict[str, Origin]


class Record(BaseModel):
    version: int = VERSION
    began: str = ""
    """In UTC. Empty for a run of the first release."""
    origins: dict[str, list[Origin]]
    """For each part, what the run began with, and then each request that it has answered since."""
    resolved: dict[str, JsonValue] = {}
    """What a setting of `auto` came to."""
    code: dict[str, str] = {}
    """For each version of Stapes that finished the run or kept it, the digest of its source."""

    @classmethod
    def load(cls, run: Path) -> Self:
        remedy = f"Restore it, or move the run out of {run.parent}."
        try:
            return cls.model_validate(read_json(run / REQUEST, VERSION, remedy=remedy))
        except ValidationError:
            raise StapesError(f"{run / REQUEST}: is damaged. {remedy}") from None

    def save(self, run: Path) -> None:
        write_json(run / REQUEST, self.model_dump())

    @property
    def first(self) -> Parts:
        return {part: origins[0] for part, origins in self.origins.items()}

    def has_seen(self, part: str, origin: Origin) -> bool:
        """Whether the run has stood for that very content."""
        return any(known.made == origin.made for known in self.origins.get(part, ()))


def name_for(parts: Parts) -> str:
    return digest({part: origin.request_digest for part, origin in parts.items()})


@dataclass(frozen=True)
class Request:
    """What is asked for now."""

    recipe: Recipe
    parts: Parts

    def differences(self, record: Record) -> dict[str, str]:
        """What sets that run apart, in words, by setting or source. Empty if it is this one."""
        found: dict[str, str] = {}
        for part in {**self.parts, **record.origins}:
            if part not in self.parts or part not in record.origins:
                found[part] = part
            else:
                each = [self._apart(part, origin) for origin in record.origins[part]]
                nearest = min(each, key=len)
                found |= nearest
        # Another family or type has other settings, so it says all that there is to say.
        for kind in [key for key in found if key == "family" or key.endswith(".type")]:
            section = kind.removesuffix("type").removesuffix("family")
            if kind in found and kind.startswith(("family", "model.")):
                found = {k: v for k, v in found.items() if k == kind or not k.startswith(section)}
        if "prepare" in found or "the corpus" in found:  # the others follow from it
            found = {key: words for key, words in found.items() if key not in ("cmvn", "vocab")}
        return found

    def _apart(self, part: str, recorded: Origin) -> dict[str, str]:
        asked = self.parts[part]
        # The run stood for a new default. Whoever asks for that value by name is to get it.
        if by_name := {
            key: self._in_words(key, then, asked)
            for key, then in recorded.in_run.items()
            if key in asked.chosen and asked.settings[key] == recorded.settings[key]
        }:
            return by_name
        if asked.made and asked.made == recorded.made:  # as from a corpus that was saved anew
            return {}
        if asked.is_unknown or recorded.is_unknown:
            return {part: CONTENT.get(part, part)}
        unequal = {
            key: then
            for key, then in self._unequal(recorded, asked).items()
            if key in asked.chosen or key in recorded.chosen
        }
        found = {
            key: self._in_words(key, unequal[key], asked)
            for key in (self._with_effect(unequal) if part == "train" and unequal else unequal)
        }
        names = {**asked.sources, **recorded.sources}
        changed = (name for name in names if asked.sources.get(name) != recorded.sources.get(name))
        return {name: f"the files of {name}" for name in changed} | found

    def _in_words(self, key: str, then: JsonValue, asked: Origin) -> str:
        return f"{key} ({spelt(then)} there, {spelt(self._value(asked, key))} here)"

    def _with_effect(self, values: Mapping[str, JsonValue]) -> list[str]:
        """Those that would train another model. Mask widths do not, where there are no masks."""
        if "family" in values:
            return [*values]

        def in_effect(keys: Iterable[str]) -> dict[str, object]:
            changed = recipe_with(self.recipe, {key: values[key] for key in keys})
            return _dotted(changed.without_idle())

        with suppress(StapesError):  # they are of another type
            ours, theirs = in_effect([]), in_effect(values)
            effective = [key for key in values if theirs.get(key) != ours.get(key)]
            # An idle setting can leave others idle, as a start past the end does a ramp's value.
            if in_effect(effective) == theirs:
                return effective
        return [*values]

    def note_in(self, record: Record, parts: Parts | None = None) -> None:
        """That the run answers this request too, which later ones may then be compared with."""
        for part, origin in (parts or self.parts).items():
            in_run = self.defaults_of_its_time(record, part)
            if (noted := origin.adding(in_run=in_run)) not in record.origins[part]:
                record.origins[part].append(noted)

    def defaults_of_its_time(self, record: Record, part: str = "train") -> dict[str, JsonValue]:
        """The run's values of the settings that nobody chose, where their defaults have moved."""
        recorded, asked = record.first[part], self.parts[part]
        if asked.made and asked.made == recorded.made:  # so they made no difference
            return {}
        chosen = {*asked.chosen, *recorded.chosen}
        unequal = self._unequal(recorded, asked).items()
        return {key: then for key, then in unequal if key in asked.settings and key not in chosen}

    def _unequal(self, recorded: Origin, asked: Origin) -> dict[str, JsonValue]:
        """The recorded values that today's differ from. A setting that is gone is passed over."""
        keys = (key for key in {**asked.settings, **recorded.settings} if key in self._former)
        values = {key: self._value(recorded, key) for key in keys}
        return {key: then for key, then in values.items() if then != self._value(asked, key)}

    def _value(self, origin: Origin, key: str) -> JsonValue:
        return origin.settings.get(key, self._former[key])

    @cached_property
    def _former(self) -> dict[str, JsonValue]:
        """For each setting, its value in a record that lacks it."""
        return {
            ".".join(leaf.key): to_jsonable_python(former_value(leaf.field))
            for leaf in leaves(self.recipe)
        }


def _dotted(recipe: Recipe) -> dict[str, object]:
    return {".".join(leaf.key): to_jsonable_python(leaf.value) for leaf in leaves(recipe)}


def recipe_with(recipe: Recipe, values: Mapping[str, JsonValue]) -> Recipe:
    """With those training settings, by dotted key, checked."""
    if not values:
        return recipe
    merged = _dotted(recipe) | dict(values)
    assignments = [Assignment(tuple(key.split(".")), v, "the run") for key, v in merged.items()]
    built = build(type(recipe), assignments)
    sections = {key.partition(".")[0] for key in values}
    return recipe.model_copy(update={name: getattr(built, name) for name in sections})
