"""The zip archives that TorchScript and `torch.export` write."""

import shutil
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from stapes.errors import StapesError
from stapes.export.config import EXPORT_AGAIN


def is_archive(path: Path) -> bool:
    """Whether it begins as one, however it ends."""
    with path.open("rb") as stream:
        return b"PK\x03\x04".startswith(stream.read(4))


def require_whole(path: Path) -> list[str]:
    """The names of its members. torch ignores their checksums, and would load damaged weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return archive.namelist()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        pass
    raise StapesError(f"{path}: is damaged or cut short. {EXPORT_AGAIN}")


def copy_without(source: BinaryIO, path: Path, suffix: str) -> None:
    """Write the archive to `path`, less the members whose names end with `suffix`."""
    with zipfile.ZipFile(source) as whole, zipfile.ZipFile(path, "w") as lighter:
        for member in whole.infolist():
            if not member.filename.endswith(suffix):
                entry = zipfile.ZipInfo(member.filename)
                entry.compress_type, entry.file_size = member.compress_type, member.file_size
                with whole.open(member) as read, lighter.open(entry, "w") as written:
                    shutil.copyfileobj(read, written)
