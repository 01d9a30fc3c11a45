"""An archive's listing: the JSON file beside it, with its size, its checksum and its matrices."""

from collections.abc import Mapping
from pathlib import Path

from stapes.audio.archive import Location
from stapes.errors import StapesError
from stapes.io.digests import digest, file_digest
from stapes.io.files import read_json, write_json

NEEDS = {"bytes": int, "checksum?": str, "matrices": dict}


def listing_of(archive: Path) -> Path:
    """The path of an archive's listing."""
    return archive.with_suffix(".json")


def write_listing(archive: Path, locations: Mapping[str, Location]) -> None:
    """List a finished archive. The checksum covers its bytes, and the offsets and frames listed."""
    matrices = {key: [location.offset, location.frames] for key, location in locations.items()}
    size, checksum = archive.stat().st_size, digest(file_digest(archive), matrices)
    write_json(listing_of(archive), {"bytes": size, "checksum": checksum, "matrices": matrices})


def read_listing(archive: Path) -> dict[str, Location]:
    """Return the location of each of an archive's matrices, by key."""
    matrices = read_json(listing_of(archive), needs=NEEDS)["matrices"]
    return {key: Location(archive, offset, frames) for key, (offset, frames) in matrices.items()}


def is_whole(archive: Path) -> bool:
    """Whether an archive and its listing both exist, and agree. It reads the whole archive.

    If the listing has no checksum, as an earlier release's, only the size is compared.

    Raises:
        PermissionError: If either may not be read, which says nothing of whether it is intact.
    """
    try:
        listing_of(archive).open("rb").close()
        listing = read_json(listing_of(archive), needs=NEEDS)
        if listing["bytes"] != archive.stat().st_size:
            return False
        if "checksum" not in listing:
            return True
        return bool(listing["checksum"] == digest(file_digest(archive), listing["matrices"]))
    except (StapesError, FileNotFoundError):
        return False
