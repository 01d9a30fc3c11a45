"""The audio files and folders that a command is given."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from stapes.audio.reading import audio_files
from stapes.errors import StapesError

log = logging.getLogger(__name__)


def find_audio(paths: Sequence[Path]) -> dict[Path, Path]:
    """Each file, with its name: its path from the folder that was given, if one was."""
    found = {}
    for path in paths:
        if not path.is_dir():
            found[path] = Path(path.name)
        elif files := audio_files(path):
            found |= {file: file.relative_to(path) for file in files}
        else:
            raise StapesError(f"{path}: holds no audio files. Check the path.")
    return found


def outputs_for(given: Mapping[Path, Path], folder: Path, suffix: str) -> dict[Path, Path]:
    outputs, owners = {}, dict[Path, Path]()
    if folder.is_file():
        raise StapesError(f"{folder}: is a file. Name a folder to write to.")
    for file, name in given.items():
        outputs[file] = folder / name.with_suffix(suffix)
        if (owner := owners.setdefault(outputs[file], file)) != file:
            raise StapesError(
                f"{owner} and {file} would both go to {outputs[file]}. Rename one, or give a "
                "folder that holds both."
            )
    return outputs


def each_file(files: Collection[Path], work: Callable[[Path], object]) -> None:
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
