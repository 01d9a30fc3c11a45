"""Kaldi archives (ark files). Only this module imports kaldiio, whose licence is restrictive."""

import io
import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.errors import StapesError
from stapes.io.files import replacing

Matrix = NDArray[np.float32]
HEADER = struct.Struct("<5sbibi")  # "\0BFM ", then the rows and the columns, each after its size
COMPUTE_AGAIN = "run `stapes features` again (with Snakemake, add --forcerun features)."


class Location(NamedTuple):
    """Where a feature matrix is stored."""

    archive: Path
    offset: int  # as in an scp file: just past the key
    frames: int


def write_archive(path: Path, matrices: Iterable[tuple[str, Matrix]]) -> dict[str, Location]:
    """Write keyed matrices (frames, bins) as a binary archive, and return each key's location."""
    import kaldiio

    locations = {}
    with replacing(path) as scratch, scratch.open("wb") as stream:
        for key, matrix in matrices:
            locations[key] = Location(path, stream.tell() + len(key.encode()) + 1, len(matrix))
            kaldiio.save_ark(stream, {key: matrix})
    return locations


def read_matrix(location: Location, bins: int) -> Matrix:
    """Read a matrix (frames, bins) that `write_archive` wrote, directly and without kaldiio."""
    matrix = np.empty((location.frames, bins), "<f4")
    with _at_values(location, bins) as stream:
        if stream.readinto(matrix.reshape(-1).data) < matrix.nbytes:
            raise EOFError
    return matrix


def check_matrix(location: Location, bins: int) -> None:
    """Raise StapesError unless a whole matrix of that shape is there. Only its header is read."""
    with _at_values(location, bins) as stream:
        if os.fstat(stream.fileno()).st_size < stream.tell() + 4 * location.frames * bins:
            raise EOFError


@contextmanager
def _at_values(location: Location, bins: int) -> Iterator[io.BufferedReader]:
    """Open the archive, check the matrix's header, and yield the stream at its first value."""
    try:
        with location.archive.open("rb") as stream:
            stream.seek(location.offset)
            if stream.read(HEADER.size) != HEADER.pack(b"\0BFM ", 4, location.frames, 4, bins):
                raise EOFError
            yield stream
    except (FileNotFoundError, EOFError):
        raise StapesError(
            f"{location.archive}: is missing, cut short or damaged. Delete it if it is there, and "
            f"{COMPUTE_AGAIN}"
        ) from None


def read_foreign(path: Path | str, offset: int = 0) -> NDArray[np.floating]:
    """Read the matrix at a byte offset of any Kaldi file: binary, compressed or text."""
    with _opened(path, offset) as stream:
        return _next_matrix(stream)


def read_foreign_archive(path: Path) -> dict[str, NDArray[np.floating]]:
    """Read all matrices of any Kaldi archive, by key. A lone matrix without one gets the key ''."""
    matrices = {}
    with _opened(path, 0) as stream:
        while head := stream.peek(4096)[:4096]:
            keyed = re.match(rb"\s*([^\s\0\[]+) ", head)
            if not (keyed or head.strip()):
                break
            key = stream.read(keyed.end()).strip().decode() if keyed else ""
            matrices[key] = _next_matrix(stream)
    return matrices


def write_foreign_archive(path: Path, matrices: Mapping[str, NDArray[np.float64]]) -> None:
    """Write matrices for Kaldi's tools. The key '' writes a lone matrix, as for global CMVN."""
    import kaldiio

    with replacing(path) as scratch, scratch.open("wb") as stream:
        if "" in matrices:
            kaldiio.save_mat(stream, matrices[""])
        else:
            kaldiio.save_ark(stream, dict(matrices))


@contextmanager
def _opened(path: Path | str, offset: int) -> Iterator[io.BufferedReader]:
    try:
        with open(path, "rb") as stream:
            stream.seek(offset)
            yield stream
    except FileNotFoundError:
        raise StapesError(f"{path}: no such archive. Check the path.") from None
    except (OSError, ValueError, AssertionError, RuntimeError, OverflowError, struct.error):
        raise StapesError(
            f"{path}: has no whole Kaldi matrix{f' at byte {offset}' if offset else ''}. "
            "Write it again with Kaldi's tools."
        ) from None


def _next_matrix(stream: io.BufferedReader) -> NDArray[np.floating]:
    # kaldiio's loaders are unsafe: they run a name that ends with `|`, and unpickle some contents.
    from kaldiio.matio import read_ascii_mat, read_matrix_or_vector

    start = stream.tell()
    head = stream.read(32)
    stream.seek(start)
    if kind := re.match(rb"\0B(?:([FD]M )|CM[23]? )", head):
        rows, columns = struct.unpack_from("<xixi" if kind[1] else "<8xii", head, kind.end())
        if not (min(rows, columns) >= 0 and rows * columns <= os.fstat(stream.fileno()).st_size):
            raise ValueError
        matrix = read_matrix_or_vector(stream)
    elif head.lstrip().startswith(b"["):
        matrix = read_ascii_mat(stream)
    else:
        raise ValueError
    if matrix.ndim != 2:
        raise ValueError
    return matrix
