"""The folders of noises and of room impulse responses (RIRs) that augmentation draws from."""

from pathlib import Path

from stapes.audio.reading import Samples, audio_files, read_audio
from stapes.batching.config import AugmentSettings
from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.machine import usable_cores
from stapes.io.stamps import remembered_digests

USED_SECONDS = 60  # only this much of each file's start is read


def library(folder: str, setting: str) -> list[Path]:
    """List the audio files under a folder, or none if `folder` is empty.

    Raises:
        StapesError: The folder has no audio. The message names `setting`.
    """
    files = audio_files(Path(folder).expanduser()) if folder else []
    if folder and not files:
        raise StapesError(f"{setting}: there is no audio under {folder}. Check the path.")
    return files


def libraries(settings: AugmentSettings) -> list[list[Path]]:
    """List the noise files and the RIR files, in that order."""
    return [library(*pair) for pair in _folders(settings)]


def folder_digest(folder: str, setting: str) -> str:
    """Hash a folder's audio by its content. It may be many gigabytes: see `stamps.remembering`."""
    return digest(_contents(library(folder, setting)))


def libraries_digest(settings: AugmentSettings) -> str:
    """Hash the noise and RIR folders together, as `folder_digest` does."""
    return digest([_contents(files) for files in libraries(settings)])


def _contents(files: list[Path]) -> list[str]:
    return remembered_digests([*map(str, files)], usable_cores())


def _folders(settings: AugmentSettings) -> list[tuple[str, str]]:
    return [
        (settings.noise.folder, "augment.noise.folder"),
        (settings.reverb.folder, "augment.reverb.folder"),
    ]


def check_libraries(settings: AugmentSettings) -> None:
    """Refuse an unreadable or silent file before training, and not when it is first drawn."""
    for files in libraries(settings):
        for file in files:
            if not read_audio(file, 0, 0.5)[0].any():  # most files have sound at once
                read_sound(file)


def read_sound(file: Path) -> tuple[Samples, int]:
    """Read a noise or an RIR as samples and their rate. Raises StapesError if it is silent."""
    samples, rate = read_audio(file, 0, USED_SECONDS)
    if not samples.any():
        raise StapesError(f"{file}: is silent. Remove it from the folder.")
    return samples, rate
