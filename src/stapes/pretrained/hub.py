"""Finding a published model: a folder in Hugging Face's format, or a name on its hub."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stapes.errors import StapesError, needing_extra
from stapes.io.files import read_json
from stapes.io.layout import CARD, INDEX, WEIGHTS, model_in
from stapes.pretrained.architectures import ARCHITECTURES, OWN_BUNDLE

log = logging.getLogger(__name__)

CONFIG, SHARDS = "config.json", f"{WEIGHTS}.index.json"
# The files that describe the network, its features, its tokenizer and its search. None holds code.
SMALL_FILES = (
    *(CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json"),
)
HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")


class Snapshot(NamedTuple):
    """A model's files on this machine.

    Attributes:
        folder: Where they are.
        name: The model's name on the hub, or else the folder as the user wrote it.
        revision: The hub's commit. Empty for a folder.
    """

    folder: Path
    name: str
    revision: str = ""

    @property
    def weights_files(self) -> list[Path]:
        """Its one safetensors file, or its shards."""
        if (self.folder / WEIGHTS).is_file() or not (self.folder / SHARDS).is_file():
            return [self.folder / WEIGHTS]
        index = read_json(self.folder / SHARDS, needs={"weight_map": dict[str, str]})
        return [self.folder / name for name in sorted(set(index["weight_map"].values()))]

    @property
    def has_weights(self) -> bool:
        return all(file.is_file() for file in self.weights_files)


def is_published(name: str | os.PathLike[str]) -> bool:
    """Whether this names a Hugging Face folder or a model on the hub, and so no bundle or export.

    `exp/model` is taken for a path, even a wrong one, if there is a folder `exp`.
    """
    path = Path(name).expanduser()
    if (path / CONFIG).is_file():
        return True
    is_name = isinstance(name, str) and HUB_NAME.fullmatch(name)
    return bool(is_name) and not os.path.lexists(path.parts[0])


def how_to_name_published(name: str | os.PathLike[str]) -> str:
    """The end of a message about a name that `is_published` has turned down."""
    advice = "a Hugging Face folder, or a model on the hub such as openai/whisper-tiny."
    if isinstance(name, str) and HUB_NAME.fullmatch(name) and not os.path.lexists(name):
        advice += f" This name was taken for a path, since {Path(name).parts[0]} exists here."
    return advice


def find_snapshot(name: str, setting: str = "") -> Snapshot:
    """Find a published model, and download it unless the hub's cache has it already.

    Args:
        name: A folder, or a name such as `openai/whisper-tiny`, which may end in `@REVISION`.
            The folder may also be one of our own bundles, or the results folder that holds it.
        setting: The setting that names it, for messages.

    Raises:
        StapesError: If it cannot be found or downloaded, if its architecture is not supported, or
            if it has no safetensors weights.
    """
    place = f"{setting}: {name}" if setting else name
    if ((folder := model_in(Path(name).expanduser())) / INDEX).is_file():
        return Snapshot(folder, name)
    if not is_published(name):
        raise StapesError(f"{place}: has no {CONFIG}. Name {how_to_name_published(name)}")
    if folder.is_dir():
        _check_architecture(folder, place)
        snapshot = Snapshot(folder, name)
    else:
        snapshot = _cached(name) or _downloaded(name, place)
    if not snapshot.has_weights:
        raise StapesError(
            f"{place}: has no {WEIGHTS}, or lacks a shard of it. Stapes unpickles nothing, so save "
            "the model as safetensors with transformers' save_pretrained, and name that folder. "
            "If a pull request on the hub has converted it, name that: NAME@refs/pr/NUMBER."
        )
    return snapshot


def _cached(name: str) -> Snapshot | None:
    """The model as the cache has it, if that has its weights. A cluster's nodes may be offline."""
    with needing_extra("pretrained", f"the model {name}"):
        from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        config = try_to_load_from_cache(repository, CONFIG, revision=revision or None)
    except ValueError:  # the hub allows no such name, and downloading will say so
        return None
    if not isinstance(config, str):
        return None
    snapshot = Snapshot(folder := Path(config).parent, repository, folder.name)
    if not snapshot.has_weights:
        return None
    _check_architecture(folder, name)
    if not (folder / CARD).is_file():
        # transformers fetches only the files that it needs. The others must be of the same commit.
        try:
            _download(repository, snapshot.revision, (*SMALL_FILES, CARD), name)
        except StapesError:
            log.warning("%s: its model card could not be fetched, so its licence is unknown.", name)
    return snapshot


def _downloaded(name: str, place: str) -> Snapshot:
    """Download the small files first, so that an unsuited model is refused before its weights."""
    repository, _, revision = name.partition("@")
    folder = _download(repository, revision, (*SMALL_FILES, CARD, SHARDS), place)
    _check_architecture(folder, place)
    snapshot = Snapshot(folder, repository, folder.name)
    _download(repository, snapshot.revision, [file.name for file in snapshot.weights_files], place)
    return snapshot


def _download(repository: str, revision: str, files: Sequence[str], place: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        folder = snapshot_download(repository, revision=revision or None, allow_patterns=[*files])
    except errors.GatedRepoError:
        remedy = "Accept its terms on its page of the hub, and log in with `hf auth login`."
        raise StapesError(f"{place}: is gated. {remedy}") from None
    except errors.RevisionNotFoundError:
        raise StapesError(f"{place}: has no revision {revision}. Check it.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise StapesError(
            f"{place}: is no folder here, and no model on the hub. Check the name, or for a "
            "private model log in with `hf auth login`."
        ) from None
    except Exception as error:  # a broken connection raises the errors of its HTTP library
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise StapesError(
            f"{place}: is no folder here, and could not be downloaded ({reason}). "
            "Check the name. Without a network, download it elsewhere and name its folder."
        ) from None
    return Path(folder)


def _check_architecture(folder: Path, place: str) -> None:
    if not (folder / CONFIG).is_file():
        raise StapesError(f"{place}: has no {CONFIG}. Name a model in transformers' format.")
    config = read_json(folder / CONFIG, remedy="Download or save the model again.")
    known = [kind for kind in ARCHITECTURES if kind != OWN_BUNDLE]
    if (kind := config.get("model_type")) not in known:
        raise StapesError(
            f"{place}: is of the architecture {kind}, which Stapes cannot run. Name a model of the "
            f"type {', '.join(known)}."
        )
