"""A folder of long recordings: which have a transcript, and when they have changed."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from stapes.audio.reading import audio_files
from stapes.corpus.catalog import find_source, project_paths
from stapes.corpus.formats.sidecar import transcript_of
from stapes.corpus.formats.timed_labels import has_subtitles, subtitles_of
from stapes.errors import StapesError
from stapes.io.digests import digest_each
from stapes.io.machine import usable_cores
from stapes.io.stamps import remembered_digests


def recordings_in(source: Path) -> list[Path]:
    """The audio files under a folder, or the one given. Raises StapesError if there is none."""
    if not source.exists():
        raise StapesError(f"{source}: no such file or folder. Check the path.")
    if not (files := audio_files(source, True) if source.is_dir() else [source]):
        raise StapesError(f"{source}: holds no audio files. Check the path.")
    return files


def transcripts_of(recordings: Sequence[Path], language: str) -> dict[Path, Path]:
    """The text file, or else the subtitles, of each recording that has any."""
    found, may_have_subtitles = {}, cache(has_subtitles)
    for recording in recordings:
        if text := transcript_of(recording):
            found[recording] = Path(text)
        elif may_have_subtitles(recording.parent) and (cues := subtitles_of(recording, language)):
            found[recording] = cues
    return found


def transcribed(source: Path, language: str) -> dict[Path, Path]:
    """What `segment` reads: `transcripts_of` a folder. Raises StapesError if there is none."""
    recordings = recordings_in(source)
    if not (found := transcripts_of(recordings, language)):
        raise StapesError(
            f"{source}: no recording has a transcript. Put each beside its audio, as "
            f"{recordings[0].stem}.txt, or use `stapes label`."
        )
    return found


def untranscribed(source: Path, language: str) -> list[Path]:
    """The recordings that `segment` leaves to `label`. Raises StapesError if there is none."""
    recordings = recordings_in(source)
    with_text = transcripts_of(recordings, language)
    if not (bare := [recording for recording in recordings if recording not in with_text]):
        raise StapesError(
            f"{source}: every recording has a transcript, which leaves none for a teacher. Add "
            "others, name their folder as label.source, or set label.teacher=''."
        )
    return bare


def fingerprint(source: Path, files: Sequence[Path], project: Path | None) -> str:
    """A digest of the place, the names and the bytes of these files of a source.

    With a `project` that holds the source, it is the same in a clone of that in another folder.
    """
    paths = project_paths(project, [find_source(os.path.abspath(source))])
    contents = remembered_digests([*map(str, files)], usable_cores())
    names = (os.path.relpath(file, source) for file in files)
    place = paths.relative(os.path.realpath(source))
    return digest_each([place, *map(" ".join, zip(names, contents, strict=True))])
