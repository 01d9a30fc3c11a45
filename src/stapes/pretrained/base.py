"""The base model: the published model that a model starts from, apart from its weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel as Schema
from pydantic import ValidationError, create_model

from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.files import parse_json, read_json, write_json, write_text
from stapes.io.layout import BASE, CARD
from stapes.io.layout import INDEX as BUNDLE_INDEX
from stapes.io.provenance import portable
from stapes.io.stamps import lasting_digest
from stapes.io.text_files import read_text
from stapes.pretrained.hub import CONFIG, SMALL_FILES, Snapshot, find_snapshot
from stapes.pretrained.own_bundle import files_describing

VERSION = 1
INDEX = "base.json"
PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
LICENCE = re.compile(r"^license:(?:\s*-)? *['\"]?([\w.-]+)", re.MULTILINE)  # or the first of a list
UNKNOWN_LICENCE = "unknown"
Fields = TypeVar("Fields", bound=Schema)


class _Kind(Schema):
    model_type: str
    architectures: list[str] | None = None


@dataclass(frozen=True)
class Base:
    """A published model's identity and its small files. A run and a bundle keep them in `base/`.

    Attributes:
        name: Its name on the hub, or its folder.
        revision: The hub's commit. Empty for a folder.
        digest: The digest of its weights and of its small files.
        licence: As its model card gives it, such as `cc-by-4.0`.
        files: The text of those of `SMALL_FILES` that it has.
    """

    name: str
    revision: str
    digest: str
    licence: str
    files: Mapping[str, str]

    @classmethod
    def find(cls, name: str, setting: str = "") -> Self:
        """Open a model by its name or folder, as `find_snapshot` finds it."""
        return cls.of(find_snapshot(name, setting), setting)

    @classmethod
    def of(cls, snapshot: Snapshot, setting: str = "") -> Self:
        """Read a snapshot. That hashes its weights, unless their digest is remembered."""
        folder, card = snapshot.folder, snapshot.folder / CARD
        if (folder / BUNDLE_INDEX).is_file():
            files = files_describing(folder, f"{setting}: {folder}" if setting else str(folder))
        else:
            files = _small_files(folder)
        content = digest(files, [lasting_digest(file) for file in snapshot.weights_files])
        stated = card.is_file() and LICENCE.search(read_text(card))
        licence = stated[1] if stated else UNKNOWN_LICENCE
        return cls(snapshot.name, snapshot.revision, content, licence, files)

    @classmethod
    def load(cls, parent: Path) -> Self | None:
        """Read what `save` wrote into a bundle or a run. None if that has no base model."""
        if not (folder := parent / BASE).is_dir():
            return None
        needs = dict.fromkeys(("name", "revision", "digest", "licence"), str)
        index = read_json(folder / INDEX, VERSION, needs)
        return cls(**{name: index[name] for name in needs}, files=_small_files(folder))

    def save(self, parent: Path, is_portable: bool = False) -> None:
        """Write it into `base/`. With `is_portable`, no path outside the project is kept."""
        name = portable(self.name) if is_portable else self.name
        write_json(parent / BASE / INDEX, {"version": VERSION, **self.identity, "name": name})
        for file, text in self.files.items():
            write_text(parent / BASE / file, text)

    @property
    def identity(self) -> dict[str, str]:
        """Its name, revision, digest and licence."""
        return {name: getattr(self, name) for name in ("name", "revision", "digest", "licence")}

    def snapshot(self) -> Snapshot:
        """Find its weights again. Raises StapesError if they are no longer the same."""
        snapshot = find_snapshot(f"{self.name}@{self.revision}" if self.revision else self.name)
        if self.of(snapshot).digest != self.digest:
            raise StapesError(
                f"{snapshot.folder}: has changed, or is damaged, since the run started from it. "
                "Restore it, or delete it from the hub's cache so that it is downloaded again."
            )
        return snapshot

    def read(self, schema: type[Fields], *names: str) -> Fields:
        """Parse the first of these JSON files that the model has, by default config.json.

        Args:
            schema: A pydantic model with the fields that are needed. Other fields are ignored.
            names: Files of `SMALL_FILES`.

        Raises:
            StapesError: If it has none of them, or if a field is missing or not supported.
        """
        names = names or (CONFIG,)
        if not (name := next((name for name in names if name in self.files), None)):
            raise StapesError(
                f"{self.name}: has no {names[0]}. Save the model's processor beside its weights."
            )
        try:
            return schema.model_validate(parse_json(self.files[name], f"{self.name}/{name}"))
        except ValidationError as error:
            first = error.errors()[0]
            raise StapesError(
                f"{self.name}/{name}: {'.'.join(map(str, first['loc']))} is not supported as it is "
                f"({first['msg']}). Name another model."
            ) from None

    def read_preprocessing(self, schema: type[Fields]) -> Fields:
        """Like `read`, for its feature extractor's settings, which either of two files may hold."""
        if PREPROCESSOR in self.files or PROCESSOR not in self.files:
            return self.read(schema, PREPROCESSOR)
        processor = create_model("Processor", feature_extractor=(schema, ...))
        return dict(self.read(processor, PROCESSOR))["feature_extractor"]

    @property
    def model_type(self) -> str:
        """Its key in `ARCHITECTURES`."""
        return self.read(_Kind).model_type

    @property
    def classes(self) -> list[str]:
        """The classes of transformers that it was saved from, which tell what heads it has."""
        return self.read(_Kind).architectures or []

    @property
    def has_ctc_head(self) -> bool:
        """Whether it has a CTC head, and the tokenizer that says what the head's rows are."""
        has_tokens = "tokenizer.json" in self.files or "vocab.json" in self.files
        return has_tokens and any(name.endswith("ForCTC") for name in self.classes)


def _small_files(folder: Path) -> dict[str, str]:
    return {name: read_text(folder / name) for name in SMALL_FILES if (folder / name).is_file()}
