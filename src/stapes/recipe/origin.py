"""Origins: the record, which a stage leaves with its output, of what it was asked to do.

The `train` stage collects the origins of its inputs, and finds an earlier run by comparing them
with those that each run recorded. See `stapes.runs`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError
from pydantic_core import to_jsonable_python

from stapes import __version__
from stapes.audio.store import FeatureStore
from stapes.config import Leaf, Settings, former_mark, former_value, leaves
from stapes.corpus.manifest import SUMMARY, read_summary, split_digests
from stapes.errors import StapesError
from stapes.io.digests import digest, file_digest
from stapes.io.files import link_all, read_json, replacing, write_json
from stapes.recipe import Recipe
from stapes.recipe.revisions import code_of, revisions_of

VERSION = 1
FILE = "origin.json"  # in a stage's folder; an output that is one JSON file has an `origin` key
FIRST_MANIFESTS = "from-0.1"  # the subfolder that keeps the manifests that Stapes 0.1 wrote
# The stages whose origins name their code. A change to `prepare` is judged by its manifests.
WITH_CODE = ("features", "cmvn", "vocab")


class Origin(BaseModel):
    """The settings and the source files that one stage's output was made from."""

    model_config = ConfigDict(frozen=True)

    settings: dict[str, JsonValue] = {}
    """Every setting that the stage saw, by dotted key."""
    chosen: list[str] = []
    """The keys whose values were asked for. The others had the defaults of that release."""
    sources: dict[str, str] = {}
    """Digests of the bytes of the user's files, by the setting that names them."""
    revisions: dict[str, int] = {}
    """The revisions of the code that made it, as `revisions_of` gives them."""
    stapes: str = ""
    """The version of Stapes that made it, if its stage is one of `WITH_CODE`."""
    code: str = ""
    """The digest of that stage's source code in that version, as `code_of` gives it."""
    made: str = ""
    """A digest of the output's content."""
    made_from: str = ""
    """A digest of the content of the earlier stage's output that it read."""
    in_run: dict[str, JsonValue] = {}
    """Only in a run's record, for a later request that the run answered: the values that the run
    really used, for the settings whose defaults had changed in between."""

    @classmethod
    def asked(cls, sections: Mapping[str, Settings]) -> Self:
        """The origin for a recipe's sections, by name, as the user has just given them."""
        by_key = _leaves_by_key(sections)
        chosen = [
            key
            for key, leaf in by_key.items()
            if leaf.value != leaf.field.default
            or (leaf.is_given and former_mark(leaf.field))
            or _is_type_of_section(leaf)
        ]
        return cls(settings=_values(by_key), chosen=chosen)

    @classmethod
    def stored(cls, sections: Mapping[str, Settings]) -> Self:
        """The origin for sections that were stored with no note of what was asked for, as in 0.1.

        A setting counts as chosen if it differs from its default in Stapes 0.1.
        """
        by_key = _leaves_by_key(sections)
        chosen = [
            key
            for key, leaf in by_key.items()
            if leaf.value != former_value(leaf.field) or _is_type_of_section(leaf)
        ]
        return cls(settings=_values(by_key), chosen=chosen)

    @classmethod
    def unknown(cls, made: str) -> Self:
        """A stand-in for an output with no origin, or edited since: only its content's digest."""
        return cls(sources={"content": made}, made=made)

    @property
    def is_unknown(self) -> bool:
        """Whether it is a stand-in from `Origin.unknown`."""
        return "content" in self.sources

    @property
    def request_digest(self) -> str:
        """A digest of the chosen settings and the sources. A new setting or default keeps it."""
        return digest({key: self.settings[key] for key in self.chosen}, self.sources)

    def adding(self, **fields: object) -> Self:
        """A copy with these fields replaced."""
        return self.model_copy(update=fields)


def _leaves_by_key(sections: Mapping[str, Settings]) -> dict[str, Leaf]:
    all_leaves = (leaf for name, section in sections.items() for leaf in leaves(section, (name,)))
    return {".".join(leaf.key): leaf for leaf in all_leaves}


def _values(by_key: Mapping[str, Leaf]) -> dict[str, JsonValue]:
    return {key: to_jsonable_python(leaf.value) for key, leaf in by_key.items()}


def _is_type_of_section(leaf: Leaf) -> bool:
    """Whether it is a key such as `model.encoder.type`, which always counts as chosen.

    It picks its section's class, so it cannot differ from that class's default.
    """
    return leaf.key[0] == "model" and leaf.key[-1] == "type"


def files_named(recipe: Recipe, stage: str) -> dict[str, Path]:
    """The user's files, other than the corpus, that a stage before `train` reads, by dotted key."""
    vocabularies = {"vocab": recipe.vocab} | {
        f"vocab.{name}": other for name, other in recipe.vocab.others.items()
    }
    names = {
        "prepare": {"prepare.text.lexicon": recipe.prepare.text.lexicon}
        | {"prepare.corrections": recipe.prepare.corrections}
        | {
            f"prepare.{task}.{setting}": file
            for task in ("sub1", "sub2")
            for setting, file in getattr(recipe.prepare, task)
        },
        "audit": {"prepare.corrections": recipe.prepare.corrections},
        "cmvn": {"cmvn.file": recipe.cmvn.file},
        "vocab": {
            f"{section}.{setting}": getattr(settings, setting)
            for section, settings in vocabularies.items()
            for setting in ("table", "pieces")
        },
    }
    return {key: Path(name).expanduser() for key, name in names.get(stage, {}).items() if name}


def origin_of(recipe: Recipe, stage: str, made: str = "", made_from: str = "") -> Origin:
    """The origin of the output of `prepare`, `features`, `cmvn` or `vocab`.

    Args:
        recipe: The stage's settings are in the section of its own name.
        stage: The stage's name.
        made: The digest of its output's content.
        made_from: The digest of the earlier stage's output that it read.
    """
    sources = {key: file_digest(path) for key, path in files_named(recipe, stage).items()}
    asked = Origin.asked({stage: getattr(recipe, stage)})
    if stage in WITH_CODE:
        asked = asked.adding(stapes=__version__, code=code_of(stage, recipe))
    return asked.adding(
        sources=sources, revisions=revisions_of(stage, recipe), made=made, made_from=made_from
    )


def split_digest(data: Path, split: str) -> str:
    """A digest of one split's decoded audio and its labels."""
    digests = split_digests(data, split)
    return digest(digests["audio"], digests["labels"])


def manifests_digest(data: Path) -> str:
    """A digest of every split that can affect training, which is all but the test set."""
    splits = [split for split in read_summary(data)["splits"] if split != "test"]
    return digest([split_digest(data, split) for split in splits])


def transcripts_digest(data: Path) -> str:
    """A digest of the training set's labels, from which the tokenizer is learnt."""
    return split_digests(data, "train")["labels"]


def features_digest(store: FeatureStore) -> str:
    """A digest of the train and dev features, from their archives' names, which are digests too."""
    return digest(store.shards["train"], store.shards["dev"])


def set_aside_first_manifests(data: Path) -> None:
    """Keep a copy of any manifests that Stapes 0.1 wrote, before `prepare` replaces them.

    That release's runs can be identified only by the manifests that they began with.
    """
    try:
        is_first = "sources" not in read_summary(data)
    except StapesError:  # there are none, or they are too damaged to identify anything
        return
    if is_first and not (data / FIRST_MANIFESTS).exists():
        with replacing(data / FIRST_MANIFESTS) as scratch:
            scratch.mkdir()
            for file in (data / SUMMARY, *data.glob("*.jsonl")):
                link_all(file, scratch / file.name)


def write_origin(folder: Path, origin: Origin) -> None:
    """Write the origin into a stage's output folder."""
    write_json(folder / FILE, {"version": VERSION, "origin": origin.model_dump()})


def read_origin(output: Path, made: str = "", made_from: str = "") -> Origin:
    """Read the origin of a stage's output, and check that it still describes that output.

    Args:
        output: The stage's folder, or its JSON file.
        made: The digest of the output's content now.
        made_from: The digest of its input's content now.

    Returns:
        The recorded origin if it has those digests, and otherwise `Origin.unknown(made)`.

    Raises:
        StapesError: If the folder's `origin.json` is damaged.
    """
    file = output / FILE if output.is_dir() else output
    try:
        content = read_json(file, VERSION) if file.exists() else {}
        origin = Origin.model_validate(content["origin"]) if "origin" in content else None
    except (StapesError, ValidationError):
        if not output.is_dir():  # CMVN statistics in Kaldi's format are not JSON
            return Origin.unknown(made)
        raise StapesError(f"{file}: is damaged. Run the stage that wrote it again.") from None
    if origin and (origin.made, origin.made_from) == (made, made_from):
        return origin
    return Origin.unknown(made)
