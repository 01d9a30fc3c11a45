"""A bundle's `bundle.json`, with its format version, provenance and checksums; and its card."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from stapes.io.checksums import checksums_of, verify_checksums
from stapes.io.digests import digest, file_digest
from stapes.io.files import read_json, write_if_changed, write_json
from stapes.io.layout import CARD, HOTWORDS, INDEX, RECIPE, WEIGHTS, require_bundle

VERSION = 2
NEEDS = {"provenance": dict, "weights?": str, "checksums?": dict[str, str]}
COPY_AGAIN = "Copy the bundle again."
# The files that a user may edit, and that have no checksum. The same goes for the bundle of a
# language model or a vocoder inside this one.
EDITABLE = (INDEX, RECIPE, HOTWORDS)
# The last line of a model card. The card is the user's once its text no longer has this digest.
SIGNATURE = "<!-- Stapes keeps this card up to date until you edit it. {} -->\n"


class BundleIndex(NamedTuple):
    """What a bundle records of its training.

    Attributes:
        provenance: What was recorded about the run.
        weights: The digest of the weights that the run gave, even if a user has since replaced
            them. It is empty in a bundle of Stapes 0.1.
    """

    provenance: dict[str, JsonValue]
    weights: str


def write_index(folder: Path, provenance: Mapping[str, object], weights: str = "") -> None:
    """Write the index of a bundle whose other files are all there.

    Args:
        folder: The bundle.
        provenance: As in `BundleIndex`.
        weights: As in `BundleIndex`. By default, the digest of the weights in the folder.
    """
    checksums = checksums_of(folder, leave_out=EDITABLE)
    index = {"version": VERSION, "weights": weights or checksums[WEIGHTS], "checksums": checksums}
    write_json(folder / INDEX, index | {"provenance": provenance})


def verify_bundle(folder: Path, digest_of: Callable[[Path], str] = file_digest) -> BundleIndex:
    """Compare a bundle's files with their checksums. Those of Stapes 0.1 have none, and pass.

    Args:
        folder: The bundle.
        digest_of: Gives a file's digest. By default, every file is read.

    Returns:
        What its index records.

    Raises:
        StapesError: If the folder is no bundle or is from a newer Stapes, or if a file is missing
            or has changed. The message names that file.
    """
    require_bundle(folder)
    index = read_json(folder / INDEX, VERSION, NEEDS, COPY_AGAIN)
    weights = index.get("weights", "")
    checksums = ({WEIGHTS: weights} if weights else {}) | index.get("checksums", {})
    verify_checksums(folder / INDEX, checksums, COPY_AGAIN, digest_of)
    return BundleIndex(index["provenance"], weights)


def write_card(folder: Path, text: str) -> bool:
    """Write a bundle's model card, and return True; unless it has one that is the user's."""
    if is_free := not has_users_card(folder):
        write_if_changed(folder / CARD, f"{text}\n{SIGNATURE.format(digest(text))}")
    return is_free


def carry_users_card(folder: Path, replacement: Path) -> None:
    """Copy a card that the user wrote or edited into the bundle that will replace this one."""
    if has_users_card(folder):
        shutil.copyfile(folder / CARD, replacement / CARD, follow_symlinks=False)


def has_users_card(folder: Path) -> bool:
    """Whether a folder has a README.md that is not just as `write_card` left it."""
    with suppress(OSError, UnicodeError):
        text, _, last_line = (folder / CARD).read_text("utf-8")[:-1].rpartition("\n")
        return f"{last_line}\n" != SIGNATURE.format(digest(text))
    return os.path.lexists(folder / CARD)
