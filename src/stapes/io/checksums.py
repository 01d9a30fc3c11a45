"""The checksums by which a damaged or missing file of a bundle or an export is noticed."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.digests import file_digest


def checksums_of(folder: Path, leave_out: Collection[str] = ()) -> dict[str, str]:
    """The digest of each file under a folder, by relative path, except for files of these names."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.name not in leave_out)
    names = sorted(file.relative_to(folder).as_posix() for file in files)
    return {name: file_digest(folder / name) for name in names}


def verify_checksums(
    index: Path,
    checksums: Mapping[str, str],
    remedy: str,
    digest_of: Callable[[Path], str] = file_digest,
) -> None:
    """Raise StapesError, naming the file, if one is missing or does not have its checksum.

    Args:
        index: The JSON file that lists them under `checksums`. Their paths start from its folder.
        checksums: As `checksums_of` gave them.
        remedy: What to do about damage.
        digest_of: Gives a file's digest. By default, every file is read.
    """
    for name, checksum in checksums.items():
        if not (file := index.parent / name).is_file():
            raise StapesError(
                f"{file}: is missing. {remedy} If you removed the file on purpose, remove its "
                f'entry from "checksums" in {index}.'
            )
        if (actual := digest_of(file)) != checksum:
            raise StapesError(
                f"{file}: is damaged: its checksum differs. {remedy} If you changed the file "
                f'on purpose, put "{name}": "{actual}" under "checksums" in {index}.'
            )
