"""Writing all of a bundle but its tensors. Unlike `stapes.bundle`, this imports no torch."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from stapes.config.assignments import Tree, to_yaml
from stapes.errors import StapesError
from stapes.io.bundle_index import NEEDS as INDEX_NEEDS
from stapes.io.bundle_index import carry_users_card, verify_bundle, write_index
from stapes.io.digests import file_digest
from stapes.io.files import read_json, replacing_folder, write_text
from stapes.io.layout import (
    BASE,
    CARD,
    CMVN,
    FUSED_LM,
    HOTWORDS,
    INDEX,
    RECIPE,
    SEARCH_FILES,
    WEIGHTS,
)
from stapes.io.provenance import portable
from stapes.pretrained import base
from stapes.pretrained.hub import SMALL_FILES
from stapes.recipe import Recipe
from stapes.recipe.stored import COPIED, changed_search, load_stored, stored_tree
from stapes.text import vocabulary

MAIN_FILES = (INDEX, RECIPE, WEIGHTS, vocabulary.INDEX, vocabulary.TABLE)  # every bundle has these
BASE_FILES = tuple(f"{BASE}/{name}" for name in (base.INDEX, *SMALL_FILES))
# These are the same whatever the search is.
MODEL_FILES = (WEIGHTS, CMVN, FUSED_LM, *vocabulary.FILES, *BASE_FILES)
WITHOUT_SEARCH = (INDEX, RECIPE, *MODEL_FILES)  # all that a language model or a vocoder has
BUNDLE_FILES = (
    *WITHOUT_SEARCH,
    *(f"{SEARCH_FILES}/{name}" for name in (HOTWORDS, "lm.arpa*")),
    *(f"{SEARCH_FILES}/{other}/{name}" for other in ("lm", "vocoder") for name in WITHOUT_SEARCH),
)
# Settings of `decode` that say how an experiment is scored, and not how its model is used.
FOR_SCORING = ("tune", "also", "nbest", "recogniser", "noise", "snr_db")


@contextmanager
def writing_bundle(
    folder: Path, recipe: Recipe, provenance: Mapping[str, object], weights: str = ""
) -> Iterator[Path]:
    """Write a bundle atomically, replacing an earlier one in that folder.

    The block writes the `MODEL_FILES` into the temporary folder that is yielded. The recipe, the
    search's files and the index are then added.

    Args:
        folder: The bundle's folder.
        recipe: The recipe that it was trained with, and the search that it is to carry.
        provenance: As in `BundleIndex`.
        weights: As in `BundleIndex`. By default, the digest of the weights that the block writes.
    """
    with replacing_folder(folder, earlier_bundle(folder)) as scratch:
        yield scratch
        tree = portable_tree(stored_tree(recipe)) | {"decode": carry_search(recipe, scratch)}
        # The file has no checksum. With the family last, a copy that is cut short is refused.
        family = tree.pop("family")
        write_text(scratch / RECIPE, to_yaml(tree | {"family": family}))
        write_index(scratch, provenance, weights)
        carry_users_card(folder, scratch)


def earlier_bundle(folder: Path) -> tuple[str, ...]:
    """The globs of the files in a folder that are what is left of a bundle, and may be replaced.

    Users have files with a bundle's names too. So with only one or two of `MAIN_FILES` in the
    folder, their content must show that they are ours.
    """
    ours = (*BUNDLE_FILES, CARD)  # a card of the user's is carried over
    count = sum(os.path.lexists(folder / name) for name in MAIN_FILES)
    if count >= 3 or not any(path.is_file() for path in _files_named(folder, BUNDLE_FILES)):
        return ours
    with suppress(StapesError):
        if (folder / INDEX).exists():
            read_json(folder / INDEX, needs=INDEX_NEEDS)
            return ours
        if count == 2:
            load_stored(folder)
            return ours
    return ()


def _files_named(folder: Path, globs: Iterable[str]) -> Iterator[Path]:
    return (path for pattern in globs for path in folder.glob(pattern))


def refuse_starting_point(folder: Path, provenance: Mapping[str, object]) -> None:
    """Raise StapesError if the folder has a model from which the run of this provenance learnt."""
    weights, inputs = folder / WEIGHTS, provenance.get("inputs")
    if isinstance(inputs, dict) and weights.is_file() and file_digest(weights) in inputs.values():
        raise StapesError(f"{folder}: is what this run started from. Name another folder.")


def copy_model(source: Path, target: Path) -> None:
    """Copy the `MODEL_FILES` of one bundle into the folder of another."""
    _copy_each(source, target, MODEL_FILES)


def carry_search(recipe: Recipe, bundle: Path) -> Tree:
    """Copy the search's language model, vocoder and hotwords into a bundle.

    Returns:
        The `decode` section for the bundle's recipe. It names the copies, and has none of the
            settings that are only for scoring.

    Raises:
        StapesError: If the bundle of the language model or the vocoder is damaged.
    """
    fields = type(recipe.decode).model_fields
    scoring_defaults = {name: fields[name].default for name in FOR_SCORING if name in fields}
    unscored = recipe.with_search(recipe.decode.model_copy(update=scoring_defaults))
    section = changed_search(unscored, []).model_dump(mode="json", exclude=set(FOR_SCORING))
    for setting, name in COPIED.items():
        if section.get(setting):
            source, section[setting] = Path(section[setting]).expanduser(), f"{SEARCH_FILES}/{name}"
            if source.is_dir():
                verify_bundle(source)
                _copy_each(source, bundle / section[setting], WITHOUT_SEARCH)
                continue
            if setting == "lm":
                section[setting] += ".arpa" + source.suffix.removeprefix(".arpa")
            (bundle / SEARCH_FILES).mkdir(exist_ok=True)
            shutil.copyfile(source, bundle / section[setting])
    return section


def _copy_each(source: Path, target: Path, names: Iterable[str]) -> None:
    """Copy those of these files that exist.

    Only the bytes are copied. So a read-only link into DVC's cache becomes an ordinary file.
    """
    for name in names:
        if (source / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)


def portable_tree(tree: Tree) -> Tree:
    """A copy of nested settings, with their paths rewritten by `portable`."""
    sections = {key: portable_tree(value) for key, value in tree.items() if isinstance(value, dict)}
    texts = {key: portable(value) for key, value in tree.items() if isinstance(value, str)}
    return tree | sections | texts
