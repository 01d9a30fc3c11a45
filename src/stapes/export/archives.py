"""The zip archives that TorchScript and `torch.export` write."""

import shutil
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from stapes.errors import StapesError
from stapes.export.layout import EXPORT_AGAIN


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


def copy_without(source: BinaryIO, path: Path, suffix: str) -> None:
    """Copy an archive to `path`, without the members whose names end with `suffix`."""
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(path, "w") as copy:
        for member in original.infolist():
            if not member.filename.endswith(suffix):
                entry = zipfile.ZipInfo(member.filename)
                entry.compress_type, entry.file_size = member.compress_type, member.file_size
                with original.open(member) as reader, copy.open(entry, "w") as writer:
                    shutil.copyfileobj(reader, writer)
