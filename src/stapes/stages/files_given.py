"""The audio files and folders that a command is given."""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from stapes.audio.reading import audio_files
from stapes.errors import StapesError

log = logging.getLogger(__name__)


def find_audio(paths: Sequence[str], out: Path | None = None) -> dict[str, Path]:
    """Each file as it was typed, with its name: its path from any folder that was given.

    A folder `out` that lies inside such a folder holds earlier results, and is passed over.
    """
    found = {}
    for typed in paths:
        if not (path := Path(typed)).is_dir():
            found[typed] = Path(path.name)
        elif files := audio_files(path, by_content=True):
            inner = out.resolve() if out and path.resolve() in out.resolve().parents else None
            if not (files := [file for file in files if inner not in file.resolve().parents]):
                raise StapesError(f"{path}: has no audio outside {out}. Name another --out.")
            found |= {str(file): file.relative_to(path) for file in files}
        else:
            raise StapesError(f"{path}: holds no audio files. Check the path.")
    return found


def names_folder(out: str) -> bool:
    """Whether `--out`, as it was typed, can only be a folder."""
    return out.endswith((os.sep, f"{os.sep}.")) or os.path.isdir(out)


def outputs_for(given: Mapping[str, Path], folder: Path, suffix: str) -> dict[str, Path]:
    outputs, owners = {}, dict[Path, str]()
    if folder.is_file():
        raise StapesError(f"{folder}: is a file. Name a folder to write to.")
    for file, name in given.items():
        outputs[file] = folder / name.with_suffix(suffix)
        if (owner := owners.setdefault(outputs[file], file)) != file:
            raise StapesError(
                f"{owner} and {file} would both be called {name.with_suffix(suffix)}. "
                "Rename one, or give a folder that holds both."
            )
    return outputs


def printable(path: str | Path) -> str:
    """A file's name may hold any bytes."""
    return str(path).encode(errors="surrogateescape").decode(errors="replace")


def each_file(files: Collection[str], work: Callable[[str], object]) -> None:
    """One that fails does not stop the others; the error comes after the last."""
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
