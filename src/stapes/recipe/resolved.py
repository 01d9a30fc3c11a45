"""What a recipe's `auto` settings came to on one corpus: the output of the `resolve` stage."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from pydantic import JsonValue, TypeAdapter, ValidationError

from stapes.config import leaves, with_value
from stapes.errors import StapesError
from stapes.io.files import read_json, write_json
from stapes.recipe import Recipe
from stapes.recipe.origin import Origin, files_named, transcripts_digest
from stapes.recipe.sections import SECTIONS

VERSION = 1
NEEDS = {"values": dict, "reasons": dict[str, str], "settings": dict, "made_from": str}
# What every file that `save` writes has, at its start and near its end.
FIRST_BYTES, LAST_KEY = b'{\n  "version": %d,\n  "values": {' % VERSION, b'\n  "made_from": "'
RESOLVE_AGAIN = "Run `stapes resolve` again, with this corpus and recipe."


@dataclass(frozen=True)
class Resolved:
    """The values that were decided for `auto` settings, and what they were decided from.

    Attributes:
        values: The value of each setting that was decided, by dotted key. The size of a
            SentencePiece vocabulary is an upper limit, which a small text does not reach.
        reasons: Why each has that value, by the same keys.
        settings: The settings that the decisions could depend on, as they were asked for.
        made_from: A digest of what was read of the corpus.
    """

    values: dict[str, JsonValue] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    settings: dict[str, JsonValue] = field(default_factory=dict)
    made_from: str = ""

    @classmethod
    def of(cls, decisions: Mapping[str, tuple[JsonValue, str]], data: Path, recipe: Recipe) -> Self:
        """Record decisions, each a value and a reason, made for the corpus in `data`."""
        values = {key: value for key, (value, _) in decisions.items()}
        reasons = {key: reason for key, (_, reason) in decisions.items()}
        return cls(values, reasons, _asked(recipe, SECTIONS["resolve"]), transcripts_digest(data))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote. Raises StapesError if the file is missing or damaged."""
        if not (path := Path(path)).is_file():
            raise StapesError(f"{path}: is no file. Name the output of `stapes resolve`.")
        content = read_json(path, VERSION, NEEDS, RESOLVE_AGAIN)
        return cls(**{key: content[key] for key in NEEDS})

    @classmethod
    def load_for(cls, path: str | Path, data: Path, recipe: Recipe, stage: str) -> Self:
        """Read the file for a later stage, and check that it fits what that stage was given.

        Args:
            path: The output of `resolve`.
            data: The stage's corpus: the output of `prepare`.
            recipe: The stage's recipe.
            stage: Its name. Only the sections that it reads are compared.

        Raises:
            StapesError: If the file is damaged, or was made from other data or other settings.
        """
        resolved = cls.load(path)
        if resolved.made_from != transcripts_digest(data):
            raise StapesError(f"{path}: was made from other data than {data}. {RESOLVE_AGAIN}")
        shared = [name for name in SECTIONS["resolve"] if name in SECTIONS[stage]]
        for key, value in _asked(recipe, shared).items():
            if (earlier := resolved.settings.get(key, value)) != value:
                raise StapesError(
                    f"{path}: was made with {key}={earlier}, and the recipe has {key}={value}. "
                    + RESOLVE_AGAIN
                )
        return resolved

    def save(self, path: str | Path) -> None:
        """Write it as JSON. The same corpus and settings give the same bytes in any folder."""
        write_json(Path(path), {"version": VERSION, **asdict(self)})

    def applied_to(self, recipe: Recipe) -> Recipe:
        """A copy of the recipe with these values for the settings that it still has as `auto`.

        Raises:
            StapesError: If a value is not one that its setting can have.
        """
        for leaf in list(leaves(recipe)):
            if leaf.value == "auto" and (key := ".".join(leaf.key)) in self.values:
                kind: TypeAdapter[object] = TypeAdapter(leaf.field.rebuild_annotation())
                try:
                    value = kind.validate_python(self.values[key])
                except ValidationError:
                    raise StapesError(
                        f"--resolved: {key} cannot be {self.values[key]}. {RESOLVE_AGAIN}"
                    ) from None
                recipe = with_value(recipe, leaf.key, value)
        return recipe


def holds_resolved(file: Path) -> bool:
    """Whether `Resolved.save` wrote the file, even if it is now cut short or zeroed in part."""
    with suppress(StapesError):
        return bool(read_json(file, needs=NEEDS))
    with file.open("rb") as stream:
        content = stream.read(1 << 20)
    if content.startswith(b"\0"):
        return LAST_KEY in content or not content.strip(b"\0")
    return FIRST_BYTES.startswith(content[: len(FIRST_BYTES)].rstrip(b"\0"))


def _asked(recipe: Recipe, sections: Collection[str]) -> dict[str, JsonValue]:
    """These sections' settings by dotted key. Of a path, only the file's name is kept."""
    settings = Origin.asked({name: getattr(recipe, name) for name in sections}).settings
    files = (named for name in sections for named in files_named(recipe, name).items())
    return settings | {key: path.name for key, path in files}
