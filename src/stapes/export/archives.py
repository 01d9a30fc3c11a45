"""The zip archives that TorchScript and `torch.export` write."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from stapes.errors import StapesError
from stapes.export.layout import EXPORT_AGAIN

# Members that torch loads without. The debug records quote source code, with its paths on this
# machine, and the id is a hash of the members as they were before we rewrote them.
LEFT_OUT = (".debug_pkl", "/serialization_id")
CONSTANTS = re.compile(rb"(?:^  \w+ : Final\[.*\n)+", re.MULTILINE)  # in a class of TorchScript


def is_archive(path: Path) -> bool:
    """Whether the file starts like a zip archive. It may still be damaged or cut short."""
    with path.open("rb") as stream:
        return b"PK\x03\x04".startswith(stream.read(4))


def require_whole(path: Path) -> list[str]:
    """Verify an archive's checksums, and return the names of its members.

    torch ignores the checksums, and would load damaged weights.

    Raises:
        StapesError: The archive is damaged or cut short.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return archive.namelist()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        pass
    raise StapesError(f"{path}: is damaged or cut short. {EXPORT_AGAIN}")


def copy_reproducibly(source: BinaryIO, path: Path) -> None:
    """Copy a TorchScript archive to `path`, so that a model has the same bytes on any machine."""
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(path, "w") as copy:
        for member in original.infolist():
            if member.filename.endswith(LEFT_OUT):
                continue
            entry = zipfile.ZipInfo(member.filename)
            entry.compress_type, entry.file_size = member.compress_type, member.file_size
            with original.open(member) as reader, copy.open(entry, "w") as writer:
                if member.filename.endswith(".py"):
                    writer.write(_with_sorted_constants(reader.read()))
                else:
                    shutil.copyfileobj(reader, writer)


def _with_sorted_constants(code: bytes) -> bytes:
    """torch lists a class's constants in the order of a set, which differs in each process."""
    return CONSTANTS.sub(lambda lines: b"".join(sorted(lines[0].splitlines(keepends=True))), code)
