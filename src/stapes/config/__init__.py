"""Settings: frozen pydantic models, built from a user's assignments with a message for each fault.

A class such as `NamesModel` or `Formerly` is a mark: it is attached to a field with `Annotated`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import (
    CoreSchema,
    ErrorDetails,
    PydanticKnownError,
    PydanticUndefined,
    core_schema,
)

from stapes.config.assignments import Assignment, Key, Tree
from stapes.errors import StapesError, suggest


class Settings(BaseModel):
    """A section of a recipe. The docstring under each field is its entry in the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )

    def is_unusual(self, *names: str) -> bool:
        """Whether any of these settings is not at its default."""
        return any(getattr(self, name) != type(self).model_fields[name].default for name in names)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: object, info: ValidationInfo) -> object:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name or ""].annotation is not bool
        ):
            raise ValueError("this setting is not a switch, so it cannot be true or false")
        return value


S = TypeVar("S", bound=Settings)
Mark = TypeVar("Mark")


class ByType:
    """Marks a section that has several classes, of which its key `type` chooses one.

    Args:
        classes: The classes, by their `type`. By default, the members of the field's union.
        advice: Added to the message about a type that is not among them.
    """

    def __init__(self, classes: Mapping[str, type[Settings]] | None = None, advice: str = ""):
        self.classes, self.advice = classes, advice

    def classes_of(self, annotation: object) -> Mapping[str, type[Settings]]:
        """The classes that a field with this annotation may have, by their `type`."""
        if self.classes is not None:
            return self.classes
        return {member.model_fields["type"].default: member for member in get_args(annotation)}

    def __get_pydantic_core_schema__(self, annotation: object, handler: object) -> CoreSchema:
        """Look the class up on use. Pydantic's own discriminator would import every plugin now."""
        classes = self.classes_of(annotation)

        def validate(section: object) -> Settings:
            values = vars(section) if isinstance(section, Settings) else section
            if not isinstance(values, Mapping):
                raise PydanticKnownError("model_attributes_type")
            if values.get("type") not in classes:
                raise ValueError(f"its type must be one of {', '.join(classes)}")
            return classes[values["type"]].model_validate(section)

        return core_schema.no_info_plain_validator_function(validate)


# What a trained model can be used as, by another. See `Family.roles`.
Role = Literal["recogniser", "lm", "vocoder", "attention_teacher"]


@dataclass(frozen=True)
class NamesModel:
    """Marks a setting that names another model, such as a language model, a teacher or a vocoder.

    The setting's value is a path, or a recipe, which Snakemake or DVC then builds first.

    Attributes:
        roles: The other model's family must declare one of these. If there are none, only its
            weights are read, as for a warm start, and it need not be a bundle.
        same_features: Whether its features, if it has any, must be the same as this model's.
        same_tokens: Whether its vocabulary must be the same as this model's.
        becomes_part: Whether it becomes a part of this model, whose bundle then stores its settings
            and weights.
        may_be_published: Whether it may also be a Hugging Face folder, or a name on that hub.
    """

    roles: tuple[Role, ...] = ()
    same_features: bool = True
    same_tokens: bool = True
    becomes_part: bool = False
    may_be_published: bool = False


@dataclass(frozen=True)
class NamesPublished:
    """Marks the setting that names the published model which a model starts from."""


@dataclass(frozen=True)
class Formerly:
    """Marks a setting that is new since the first release, or whose default has changed.

    `value` is the one that gives the earlier behaviour. A run or a bundle that was stored without
    the setting has that value, whatever the default is now.
    """

    value: object


def former_mark(field: FieldInfo) -> Formerly | None:
    """The field's `Formerly` mark, if it has one."""
    return next((mark for mark in field.metadata if isinstance(mark, Formerly)), None)


def former_value(field: FieldInfo) -> object:
    """The value that a setting has in a run or a bundle that was stored without it."""
    return mark.value if (mark := former_mark(field)) else field.default


class Leaf(NamedTuple):
    """One setting of a recipe, as opposed to a section, with its value."""

    key: Key
    field: FieldInfo
    value: object
    is_given: bool  # whether a file or an override set it, even to its default


def leaves(settings: Settings, prefix: Key = ()) -> Iterator[Leaf]:
    """Yield every setting in these settings and their subsections. Keys start with `prefix`."""
    for name, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from leaves(value, (*prefix, name))
        else:
            yield Leaf((*prefix, name), field, value, name in settings.model_fields_set)


def named_models(settings: Settings, prefix: Key = ()) -> Iterator[tuple[Key, str, NamesModel]]:
    """Yield the key, the value and the mark of each `NamesModel` setting that names a model."""
    return _marked(settings, NamesModel, prefix)


def published_models(settings: Settings) -> dict[str, str]:
    """The value of each `NamesPublished` setting that has one, by its dotted key."""
    return {".".join(key): name for key, name, _ in _marked(settings, NamesPublished, ())}


def _marked(settings: Settings, kind: type[Mark], prefix: Key) -> Iterator[tuple[Key, str, Mark]]:
    for name, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from _marked(value, kind, (*prefix, name))
        for mark in field.metadata:
            if value and isinstance(mark, kind):
                yield (*prefix, name), value, mark


def changed_values(settings: Settings) -> Iterator[tuple[Key, object]]:
    """Yield the key and the value of each setting that is not at its default."""
    for key, field in walk_fields(type(settings)):
        if (value := reduce(getattr, key, settings)) != field.default:
            yield key, value


def with_value(settings: S, key: Key, value: object) -> S:
    """Return a copy in which one setting has this value. The value is not validated."""
    if len(key) > 1:
        value = with_value(getattr(settings, key[0]), key[1:], value)
    return settings.model_copy(update={key[0]: value})


def types_of(field: FieldInfo) -> Mapping[str, type[Settings]]:
    """The classes of a `ByType` section, by their `type`. Empty for any other field."""
    return mark.classes_of(field.annotation) if (mark := _type_mark(field)) else {}


def _type_mark(field: FieldInfo) -> ByType | None:
    return next((mark for mark in field.metadata if isinstance(mark, ByType)), None)


def has_plain_defaults(section: type[Settings]) -> bool:
    """Whether each setting has a default, and no `default_factory`. Runs are compared by those."""
    return all(field.default is not PydanticUndefined for _, field in walk_fields(section))


def refusal_of_unused(key: Key, default: object, family: str) -> StapesError:
    """The error for a setting that was changed, though the model has no use for it."""
    return StapesError(
        f"{'.'.join(key)} does nothing for this model of the family {family}. "
        f"Remove it, or set it to {json.dumps(default)}."
    )


def build(model: type[S], assignments: Sequence[Assignment]) -> S:
    """Build settings from assignments, of which later ones override earlier ones.

    Args:
        model: The class of the settings.
        assignments: The values, whose keys are relative to that class.

    Raises:
        StapesError: With a line for each invalid or unknown setting, and where it was written.
    """
    tree: Tree = {}
    assignments, fields = _settle_types(model, assignments)
    tables = [key for key, field in fields.items() if get_origin(field.annotation) is dict]
    for assignment in assignments:
        node, key = tree, assignment.key
        for table in tables:  # the user names a table's entries, perhaps with dots in them
            if key[: len(table)] == table and len(key) > len(table):
                key = (*table, ".".join(key[len(table) :]))
        for name in key[:-1]:
            if not isinstance(section := node.get(name), dict):
                section = node[name] = {}
            node = section
        field = fields.get(key) or fields.get(key[:-1])  # the latter for a table's entry
        is_text = field is not None and _holds_text(field.annotation)
        node[key[-1]] = assignment.as_typed if is_text else assignment.value
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        faults: dict[Key, str] = {}
        for fault in error.errors():
            key, message = _explain(fields, fault, assignments)
            faults.setdefault(key, message)
        raise StapesError("\n".join(faults.values())) from None


def _holds_text(annotation: object) -> bool:
    """Whether the annotation is `str`, or a tuple or a dict of strings."""
    kinds = [kind for kind in get_args(annotation) if kind is not Ellipsis]
    if get_origin(annotation) is dict:
        return kinds[1] is str
    return annotation is str or (get_origin(annotation) is tuple and set(kinds) == {str})


def build_stored(model: type[S], assignments: Sequence[Assignment]) -> S:
    """Like `build`, for settings that a run or a bundle stored, perhaps before some existed."""
    _, fields = _settle_types(model, assignments)
    assigned = {assignment.key[:length] for assignment in assignments for length in range(1, 17)}
    former = [
        Assignment(key, mark.value, "an earlier release")
        for key, field in fields.items()
        if key not in assigned and (mark := former_mark(field))
    ]
    return build(model, [*assignments, *former])


def stored_section(model: type[S], values: Mapping[str, object], file: Path) -> S:
    """Like `build_stored`, for the values of one section that a stage wrote into a JSON file."""
    return build_stored(model, [Assignment((key,), v, str(file)) for key, v in values.items()])


def settings_file_tree(settings: Settings, sections: Sequence[str]) -> Tree:
    """The content of a stage's settings file: every value in these sections, as JSON types.

    A setting marked `Formerly` is left out unless somebody set it. So the file does not change when
    a release adds a setting, and its reader can tell a new default from a value that was asked for.
    """
    tree = settings.model_dump(mode="json", include=set(sections))
    for leaf in leaves(settings):
        if leaf.key[0] in sections and former_mark(leaf.field) and not leaf.is_given:
            del reduce(getitem, leaf.key[:-1], tree)[leaf.key[-1]]
    return {name: tree[name] for name in sections}


def _settle_types(
    model: type[Settings], assignments: Sequence[Assignment]
) -> tuple[list[Assignment], dict[Key, FieldInfo]]:
    """Choose the class of each `ByType` section, which decides what settings it has.

    A recipe or an override that changes a section's `type` starts that section afresh: what earlier
    sources assigned in it is dropped.

    Returns:
        The assignments that still apply, and the field of every setting that exists.
    """
    kept, fields = list(assignments), dict(walk_fields(model))
    for key, field in list(fields.items()):
        if not (mark := _type_mark(field)):
            continue
        types = types_of(field)
        chosen = Assignment((*key, "type"), field.default.type, "the recipe")
        for choice in (a for a in assignments if a.key == chosen.key):
            if not isinstance(choice.value, str) or choice.value not in types:
                name, advice = ".".join(choice.key), suggest(str(choice.value), types)
                message = f"{choice.place}: {name} cannot be {choice.value!r}. {advice}"
                raise StapesError(f"{message} {mark.advice}".strip())
            if choice.value != chosen.value:
                start = next(index for index, a in enumerate(kept) if a.source == choice.source)
                kept[:start] = [a for a in kept[:start] if a.key[: len(key)] != key]
            chosen = choice
        kept = kept if chosen in kept else [chosen, *kept]
        del fields[key]
        fields |= dict(walk_fields(types[str(chosen.value)], key))
    return kept, fields


def _explain(
    fields: Mapping[Key, FieldInfo], fault: ErrorDetails, assignments: Sequence[Assignment]
) -> tuple[Key, str]:
    """Turn one of pydantic's errors into the setting's key and a message for the user."""
    key = tuple(str(part) for part in fault["loc"])
    # Pydantic appends list positions and union branches to the setting's own name.
    key = next((key[:n] for n in range(1, len(key)) if key[:n] in fields), key)
    culprit = next((a for a in reversed(assignments) if a.key[: len(key)] == key), None)
    place = culprit.place if culprit else "the recipe"
    reason = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden" and culprit:
        name = ".".join(culprit.key)
        siblings = [k for k in fields if k[: len(key) - 1] == key[:-1]]
        elsewhere = [k for k in fields if k[-1] == culprit.key[-1]]
        known = [".".join(k) for k in (elsewhere if len(key) > 1 and elsewhere else siblings)]
        return key, f"{place}: unknown setting '{name}'. {suggest(name, known)}"
    name = ".".join(key)
    if key in fields:
        meaning = " ".join((fields[key].description or "").split())
        return key, f"{place}: {name} cannot be {fault['input']!r}: {reason}. {meaning}".strip()
    if fault["type"] in ("model_type", "model_attributes_type"):
        known = [".".join(k) for k in fields if k[: len(key)] == key]
        return key, f"{place}: '{name}' is a section. Set one of: {', '.join(known)}."
    # One class may serve as several sections, so its validator cannot name the section itself.
    section = f"in {name}, " if key and f"{key[0]}." not in reason else ""
    return key, f"{place}: {section}{reason}"


def walk_fields(model: type[Settings], prefix: Key = ()) -> Iterator[tuple[Key, FieldInfo]]:
    """Yield the key and the field of each setting of a class. A `ByType` section counts as one."""
    for name, field in model.model_fields.items():
        section = None if _type_mark(field) else field.annotation
        if isinstance(section, type) and issubclass(section, Settings):
            yield from walk_fields(section, (*prefix, name))
        else:
            yield (*prefix, name), field
