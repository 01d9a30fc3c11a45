"""Settings: frozen models, and building them from assignments with a message for each fault."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from stapes.assignments import Assignment, Key, Tree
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
    def _refuse_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name or ""].annotation is not bool
        ):
            raise ValueError("this setting is not a switch, so it cannot be true or false")
        return value


S = TypeVar("S", bound=Settings)


class ByType:
    """Marks a union of sections, of which the key `type` chooses one.

    Pydantic's own discriminator refuses a field that has a validator, as all of ours do.
    """

    def __get_pydantic_core_schema__(self, union: Any, handler: Any) -> CoreSchema:
        choices = {name: handler.generate_schema(kind) for name, kind in _by_name(union).items()}
        return core_schema.tagged_union_schema(choices, "type", from_attributes=True)


ANY_RECOGNISER = "recogniser"  # among `families`, it stands for all whose metric is the WER


@dataclass(frozen=True)
class NamesModel:
    """Marks a setting that names another model: a recipe, which is then built first, or a path."""

    families: tuple[str, ...] = ()  # that a bundle may be of; none if only its weights are read
    same_features: bool = True  # as this model, if it has any
    same_tokens: bool = True


@dataclass(frozen=True)
class Formerly:
    """Marks a setting that is new since the first release, or whose default has moved.

    `value` gives the behaviour of the time before. A run or a bundle that was stored without the
    setting has that value, whatever the default is now.
    """

    value: object


def former_mark(field: FieldInfo) -> Formerly | None:
    return next((mark for mark in field.metadata if isinstance(mark, Formerly)), None)


def former_value(field: FieldInfo) -> object:
    """What a setting is in whatever was stored without it."""
    return mark.value if (mark := former_mark(field)) else field.default


class Leaf(NamedTuple):
    """One setting of a recipe, with the types of its sections settled."""

    key: Key
    field: FieldInfo
    value: object
    is_given: bool  # by a file or an override, even if that gave it its default


def leaves(settings: Settings, prefix: Key = ()) -> Iterator[Leaf]:
    for name, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from leaves(value, (*prefix, name))
        else:
            yield Leaf((*prefix, name), field, value, name in settings.model_fields_set)


def named_models(settings: Settings, prefix: Key = ()) -> Iterator[tuple[Key, str, NamesModel]]:
    """Each such setting that is set: its key, its value and its mark."""
    for name, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from named_models(value, (*prefix, name))
        for mark in field.metadata:
            if value and isinstance(mark, NamesModel):
                yield (*prefix, name), value, mark


def changed_values(settings: Settings) -> Iterator[tuple[Key, Any]]:
    """Each setting that is not at its default."""
    for key, field in walk_fields(type(settings)):
        if (value := reduce(getattr, key, settings)) != field.default:
            yield key, value


def with_value(settings: S, key: Key, value: Any) -> S:
    """A copy, unchecked."""
    if len(key) > 1:
        value = with_value(getattr(settings, key[0]), key[1:], value)
    return settings.model_copy(update={key[0]: value})


def types_of(field: Any) -> dict[str, type[Settings]]:
    """The sections of such a union, by their `type`. Empty for any other field."""
    marked = any(isinstance(mark, ByType) for mark in field.metadata)
    return _by_name(field.annotation) if marked else {}


def _by_name(union: Any) -> dict[str, type[Settings]]:
    return {member.model_fields["type"].default: member for member in get_args(union)}


def build(model: type[S], assignments: Sequence[Assignment]) -> S:
    """Apply the assignments in order and check the result, reporting every fault at once."""
    tree: Tree = {}
    assignments, fields = _settle_types(model, assignments)
    tables = [key for key, field in fields.items() if get_origin(field.annotation) is dict]
    for assignment in assignments:
        node, key = tree, assignment.key
        for table in tables:  # its names are the user's, and may have dots
            if key[: len(table)] == table and len(key) > len(table):
                key = (*table, ".".join(key[len(table) :]))
        for name in key[:-1]:
            if not isinstance(node.get(name), dict):
                node[name] = {}
            node = node[name]
        field = fields.get(key) or fields.get(key[:-1])  # the second, of a table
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
    """Whether it is a text, or a list or a table of texts."""
    kinds = [kind for kind in get_args(annotation) if kind is not Ellipsis]
    if get_origin(annotation) is dict:
        return kinds[1] is str
    return annotation is str or (get_origin(annotation) is tuple and set(kinds) == {str})


def build_stored(model: type[S], assignments: Sequence[Assignment]) -> S:
    """Like `build`, for settings that a run or a bundle stored, perhaps before some existed."""
    _, fields = _settle_types(model, assignments)
    given = {assignment.key[:length] for assignment in assignments for length in range(1, 17)}
    former = [
        Assignment(key, mark.value, "an earlier release")
        for key, field in fields.items()
        if key not in given and (mark := former_mark(field))
    ]
    return build(model, [*assignments, *former])


def stored_section(model: type[S], values: Mapping[str, object], file: Path) -> S:
    """Likewise, for one section that a stage wrote into a JSON file."""
    return build_stored(model, [Assignment((key,), v, str(file)) for key, v in values.items()])


def settings_file_tree(settings: Settings, sections: Sequence[str]) -> Tree:
    """Those sections with every value, but for the marked settings that nobody gave.

    So the file stays as it is when a setting is added, and whoever reads it can still tell a
    default that has moved from a value that was asked for.
    """
    tree = settings.model_dump(mode="json", include=set(sections))
    for leaf in leaves(settings):
        if leaf.key[0] in sections and former_mark(leaf.field) and not leaf.is_given:
            del reduce(getitem, leaf.key[:-1], tree)[leaf.key[-1]]
    return {name: tree[name] for name in sections}


def _settle_types(
    model: type[Settings], assignments: Sequence[Assignment]
) -> tuple[list[Assignment], dict[Key, Any]]:
    """The assignments that still apply, and the settings that exist, once each `type` is known.

    A recipe or an override that changes a section's type starts that section afresh.
    """
    kept, fields = list(assignments), dict(walk_fields(model))
    for key, field in list(fields.items()):
        if not (types := types_of(field)):
            continue
        chosen = Assignment((*key, "type"), field.default.type, "the recipe")
        for given in (a for a in assignments if a.key == chosen.key):
            if not isinstance(given.value, str) or given.value not in types:
                name, advice = ".".join(given.key), suggest(str(given.value), types)
                raise StapesError(f"{given.place}: {name} cannot be {given.value!r}. {advice}")
            if given.value != chosen.value:
                start = next(at for at, a in enumerate(kept) if a.source == given.source)
                kept[:start] = [a for a in kept[:start] if a.key[: len(key)] != key]
            chosen = given
        kept = kept if chosen in kept else [chosen, *kept]
        del fields[key]
        fields |= dict(walk_fields(types[chosen.value], key))
    return kept, fields


def _explain(
    fields: Mapping[Key, Any], fault: ErrorDetails, assignments: Sequence[Assignment]
) -> tuple[Key, str]:
    key = tuple(str(part) for part in fault["loc"])
    for typed in (a for a in assignments if a.key[-1] == "type" and len(a.key) > 2):
        if key[: len(typed.key)] == (*typed.key[:-1], typed.value):  # pydantic names the type too
            key = (*typed.key[:-1], *key[len(typed.key) :])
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
    # A section that serves in several places cannot know its own name.
    section = f"in {name}, " if key and f"{key[0]}." not in reason else ""
    return key, f"{place}: {section}{reason}"


def walk_fields(model: type[Settings], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Every leaf setting under `model`, with its pydantic field."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from walk_fields(field.annotation, (*prefix, name))
        else:
            yield (*prefix, name), field
