"""Folders of noises and of impulse responses."""

from pathlib import Path

from stapes.audio.reading import Samples, audio_files, read_audio
from stapes.batching.config import AugmentSettings
from stapes.digests import digest, file_stamp
from stapes.errors import StapesError

USED_SECONDS = 60  # of each file


def library(folder: str, setting: str) -> list[Path]:
    files = audio_files(Path(folder).expanduser()) if folder else []
    if folder and not files:
        raise StapesError(f"{setting}: there is no audio under {folder}. Check the path.")
    return files


def libraries(settings: AugmentSettings) -> list[list[Path]]:
    """The noises, and the impulse responses."""
    return [library(*pair) for pair in _folders(settings)]


def folder_digest(folder: str, setting: str) -> str:
    """By the files' names, sizes and times, since a library can be many gigabytes."""
    return digest([(file.name, file_stamp(str(file))) for file in library(folder, setting)])


def libraries_digest(settings: AugmentSettings) -> str:
    return digest([folder_digest(*pair) for pair in _folders(settings)])


def _folders(settings: AugmentSettings) -> list[tuple[str, str]]:
    return [(getattr(settings, n).folder, f"augment.{n}.folder") for n in ("noise", "reverb")]


def check_libraries(settings: AugmentSettings) -> None:
    """Meet an unreadable or silent file now, and not when training first draws it."""
    for files in libraries(settings):
        for file in files:
            if not read_audio(file, 0, 0.5)[0].any():  # its start usually settles it
                read_sound(file)


def read_sound(file: Path) -> tuple[Samples, int]:
    samples, rate = read_audio(file, 0, USED_SECONDS)
    if not samples.any():
        raise StapesError(f"{file}: is silent. Remove it from the folder.")
    return samples, rate
