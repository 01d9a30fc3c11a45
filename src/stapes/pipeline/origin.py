"""What a stage was asked for, which it leaves with its output so that a run can be found by it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError
from pydantic_core import to_jsonable_python

from stapes.audio.store import FeatureStore
from stapes.config import Leaf, Settings, former_mark, former_value, leaves
from stapes.corpus.manifest import SUMMARY, read_summary, split_digests
from stapes.digests import digest, file_digest
from stapes.errors import StapesError
from stapes.files import link_all, read_json, replacing, write_json
from stapes.pipeline.recipe import Recipe
from stapes.pipeline.revisions import revisions_of

VERSION = 1
FILE = "origin.json"  # in a stage's folder; an output that is one JSON file has the key `origin`
FIRST_MANIFESTS = "from-0.1"  # a folder among the manifests


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True)

    settings: dict[str, JsonValue] = {}
    """Every setting that the stage saw, by dotted key."""
    chosen: list[str] = []
    """The keys that were asked for. The others had the defaults of that time."""
    sources: dict[str, str] = {}
    """Digests of the bytes of the user's files, by the setting that names them."""
    revisions: dict[str, int] = {}
    """Those of the code that made it, where they are above 1."""
    made: str = ""
    """A digest of the output's content."""
    made_from: str = ""
    """Likewise of the earlier stage's output that it read."""
    in_run: dict[str, JsonValue] = {}
    """In the record of an earlier run: its own values, of the defaults that had moved since."""

    @classmethod
    def asked(cls, sections: Mapping[str, Settings]) -> Self:
        """Of sections that a user has just given."""
        found = _leaves_by_key(sections)
        chosen = [
            key
            for key, leaf in found.items()
            if leaf.value != leaf.field.default
            or (leaf.is_given and former_mark(leaf.field))
            or _is_type_of_section(leaf)
        ]
        return cls(settings=_values(found), chosen=chosen)

    @classmethod
    def stored(cls, sections: Mapping[str, Settings]) -> Self:
        """Of sections that the first release stored, which did not say what was asked for."""
        found = _leaves_by_key(sections)
        chosen = [
            key
            for key, leaf in found.items()
            if leaf.value != former_value(leaf.field) or _is_type_of_section(leaf)
        ]
        return cls(settings=_values(found), chosen=chosen)

    @classmethod
    def unknown(cls, made: str) -> Self:
        """Of an output that has no origin, or was edited since: only its content tells it."""
        return cls(sources={"content": made}, made=made)

    @property
    def is_unknown(self) -> bool:
        return "content" in self.sources

    @property
    def request_digest(self) -> str:
        """It stays as it is when settings are added, and when defaults move."""
        return digest({key: self.settings[key] for key in self.chosen}, self.sources)

    def adding(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


def _leaves_by_key(sections: Mapping[str, Settings]) -> dict[str, Leaf]:
    found = (leaf for name, section in sections.items() for leaf in leaves(section, (name,)))
    return {".".join(leaf.key): leaf for leaf in found}


def _values(found: Mapping[str, Leaf]) -> dict[str, JsonValue]:
    return {key: to_jsonable_python(leaf.value) for key, leaf in found.items()}


def _is_type_of_section(leaf: Leaf) -> bool:
    """Such as `model.encoder.type`, which is always at the default of the class that it picks."""
    return leaf.key[0] == "model" and leaf.key[-1] == "type"


def files_named(recipe: Recipe, stage: str) -> dict[str, Path]:
    """The user's files that a stage before training reads, the corpus aside, by their settings."""
    vocabularies = {"vocab": recipe.vocab} | {
        f"vocab.{name}": other for name, other in recipe.vocab.others.items()
    }
    names = {
        "prepare": {"prepare.text.lexicon": recipe.prepare.text.lexicon},
        "cmvn": {"cmvn.file": recipe.cmvn.file},
        "vocab": {
            f"{section}.{setting}": getattr(settings, setting)
            for section, settings in vocabularies.items()
            for setting in ("table", "pieces")
        },
    }
    return {key: Path(name).expanduser() for key, name in names.get(stage, {}).items() if name}


def origin_of(recipe: Recipe, stage: str, made: str = "", made_from: str = "") -> Origin:
    """For a stage before training, which sees the section of its own name."""
    sources = {key: file_digest(path) for key, path in files_named(recipe, stage).items()}
    asked = Origin.asked({stage: getattr(recipe, stage)})
    return asked.adding(
        sources=sources, revisions=revisions_of(stage, recipe), made=made, made_from=made_from
    )


def split_digest(data: Path, split: str) -> str:
    """Of a manifest's decoded audio and its labels."""
    digests = split_digests(data, split)
    return digest(digests["audio"], digests["labels"])


def manifests_digest(data: Path) -> str:
    """Of all that a model can learn from."""
    splits = [split for split in read_summary(data)["splits"] if split != "test"]
    return digest([split_digest(data, split) for split in splits])


def transcripts_digest(data: Path) -> str:
    return split_digests(data, "train")["labels"]


def features_digest(store: FeatureStore) -> str:
    """The archives are named after their audio and their settings."""
    return digest(store.shards["train"], store.shards["dev"])


def set_aside_first_manifests(data: Path) -> None:
    """Before `prepare` writes over those of the first release, whose runs are known by them."""
    if (data / SUMMARY).exists() and not any((data / n).exists() for n in (FILE, FIRST_MANIFESTS)):
        with replacing(data / FIRST_MANIFESTS) as scratch:
            scratch.mkdir()
            for file in (data / SUMMARY, *data.glob("*.jsonl")):
                link_all(file, scratch / file.name)


def write_origin(folder: Path, origin: Origin) -> None:
    write_json(folder / FILE, {"version": VERSION, "origin": origin.model_dump()})


def read_origin(output: Path, made: str = "", made_from: str = "") -> Origin:
    """The origin of a stage's file or folder, provided that it has that content and that input."""
    file = output / FILE if output.is_dir() else output
    try:
        content = read_json(file, VERSION) if file.exists() else {}
        origin = Origin.model_validate(content["origin"]) if "origin" in content else None
    except (StapesError, ValidationError):
        if not output.is_dir():  # statistics in Kaldi's format
            return Origin.unknown(made)
        raise StapesError(f"{file}: is damaged. Run the stage that wrote it again.") from None
    if origin and (origin.made, origin.made_from) == (made, made_from):
        return origin
    return Origin.unknown(made)
