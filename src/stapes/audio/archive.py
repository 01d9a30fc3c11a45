"""Kaldi archives. The only module that imports kaldiio, whose licence is restrictive."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.errors import StapesError
from stapes.files import replacing

Matrix = NDArray[np.float32]
HEADER_BYTES = 15  # "\0BFM ", then the row and column counts, each a size byte and an int32


class Location(NamedTuple):
    archive: Path
    offset: int  # as in an scp file: just past the key
    frames: int


def write_archive(path: Path, matrices: Iterable[tuple[str, Matrix]]) -> dict[str, Location]:
    import kaldiio

    locations = {}
    with replacing(path) as scratch, scratch.open("wb") as stream:
        for key, matrix in matrices:
            locations[key] = Location(path, stream.tell() + len(key.encode()) + 1, len(matrix))
            kaldiio.save_ark(stream, {key: matrix})
    return locations


def read_matrix(location: Location, bins: int) -> Matrix:
    """A matrix that `write_archive` wrote, straight from the page cache."""
    count = location.frames * bins
    try:
        values = np.fromfile(location.archive, "<f4", count, offset=location.offset + HEADER_BYTES)
        return values.reshape(location.frames, bins)
    except (OSError, ValueError):
        raise StapesError(
            f"{location.archive}: is missing or cut short. Run `stapes features` again (with "
            "Snakemake, add --forcerun features)."
        ) from None
