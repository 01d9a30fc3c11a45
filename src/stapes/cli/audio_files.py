"""The audio files that a command is given: finding them, naming their outputs, and the loop."""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from stapes.audio.reading import audio_files
from stapes.errors import StapesError

log = logging.getLogger(__name__)


def find_audio(paths: Sequence[str], out: Path | None = None) -> dict[str, Path]:
    """Expand files and folders into a list of audio files.

    Args:
        paths: Files and folders, as the user typed them.
        out: The output folder. If it lies inside one of those folders, its files are earlier
            results, and are skipped.

    Returns:
        For each file's path, the name on which its output's is based: its path relative to the
            folder that it was found in, or its own name if it was given directly.
    """
    names = {}
    for typed in paths:
        if not (path := Path(typed)).is_dir():
            names[typed] = Path(path.name)
        elif files := audio_files(path, by_content=True):
            skipped = out.resolve() if out and path.resolve() in out.resolve().parents else None
            if not (files := [file for file in files if skipped not in file.resolve().parents]):
                raise StapesError(f"{path}: has no audio outside {out}. Name another --out.")
            names |= {str(file): file.relative_to(path) for file in files}
        else:
            raise StapesError(f"{path}: holds no audio files. Check the path.")
    return names


def names_folder(out: str) -> bool:
    """Whether `--out`, as it was typed, can only be a folder."""
    return out.endswith((os.sep, f"{os.sep}.")) or os.path.isdir(out)


def outputs_for(names: Mapping[str, Path], folder: Path, suffix: str) -> dict[str, Path]:
    """For each file from `find_audio`, its output in `folder`. No two may get the same output."""
    outputs, sources = {}, dict[Path, str]()
    if folder.is_file():
        raise StapesError(f"{folder}: is a file. Name a folder to write to.")
    for file, name in names.items():
        outputs[file] = folder / name.with_suffix(suffix)
        if (first := sources.setdefault(outputs[file], file)) != file:
            raise StapesError(
                f"{first} and {file} would both be called {name.with_suffix(suffix)}. "
                "Rename one, or give a folder that holds both."
            )
    return outputs


def printable(path: str | Path) -> str:
    """The path as valid Unicode, with U+FFFD for any bytes in it that are not UTF-8."""
    return str(path).encode(errors="surrogateescape").decode(errors="replace")


def each_file(files: Collection[str], work: Callable[[str], object]) -> None:
    """Call `work` on each file. Log each failure and go on, and raise StapesError at the end."""
    failures = 0
    for file in files:
        try:
            work(file)
        except BrokenPipeError:
            raise
        except (StapesError, OSError) as error:
            if len(files) == 1:
                raise
            log.error("%s", StapesError.of(error))
            failures += 1
    if failures:
        raise StapesError(f"{failures} of {len(files)} files failed; see above.")
