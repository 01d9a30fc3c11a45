"""The `audio_folder` format: audio files, each with its transcript in a text file beside it.

A recording that has none may have `timed_labels` instead.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from stapes.audio.reading import SUFFIXES, audio_files
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats import CorpusFormat, timed_labels
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError
from stapes.io.text_files import read_text

DESCRIPTION = "a folder of audio files, with NAME.txt or NAME.lab beside each"
ENDINGS = (".normalized.txt", ".txt", ".TXT", ".lab")  # the first is LibriTTS's


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return one set for the folder, or one for each subfolder if any is named after a split."""
    path = path.resolve()
    files = audio_files(path)
    has_texts = any(settings.untranscribed or transcript_of(file) for file in files)
    if not (has_texts or (files and timed_labels.label_files(path, files))):
        return {}
    read = partial(_read, settings=settings)
    groups, depth = defaultdict(list), len(path.parts)
    for file in files:
        groups[file.parts[depth] if len(file.parts) > depth + 1 else ""].append(file)
    if not any(map(split_named, groups)):
        return {path.name: partial(read, path, files)}
    return {
        name or ".": partial(read, path / name, group, shallow=not name)
        for name, group in groups.items()
    }


def _read(
    root: Path, files: Sequence[Path], settings: PrepareSettings, shallow: bool = False
) -> Iterator[Item]:
    depth, untranscribed, timed = len(root.parts), settings.untranscribed, set[str]()
    transcripts = {file: found for file in files if (found := transcript_of(file))}
    if not untranscribed and len(transcripts) < len(files):
        labels = timed_labels.label_files(root, files, shallow)
        for item in timed_labels.read(root, labels, files, transcripts, settings):
            timed.add(item.audio if isinstance(item, Entry) else "")
            yield item
    for file in (file for file in files if str(file) not in timed):
        # The first level of subfolders is taken to name the speakers.
        speaker = file.parts[depth] if len(file.parts) > depth + 1 else ""
        if not (transcript := transcripts.get(file)):
            rejection = Rejection(
                file.stem, f"it has no transcript. Add {file.stem}.txt.", str(file)
            )
            yield Entry("", str(file), "", speaker, str(file)) if untranscribed else rejection
            continue
        yield Listing(transcript)
        try:
            yield Entry("", str(file), read_text(Path(transcript), 1 << 20), speaker, transcript)
        except StapesError as error:
            yield Rejection(file.stem, str(error), transcript)
    stems = {_without_suffix(str(file)) for file in files}
    for text in sorted(map(Path, _texts_without_audio(root, stems, shallow))):
        if not text.name.upper().startswith(("README", "LICEN", "CREDITS")):
            yield Rejection(text.stem, "it has no audio file. Add one, or move it.", str(text))


def _texts_without_audio(root: Path, stems: set[str], shallow: bool) -> Iterator[str]:
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not (shallow or name.startswith("."))]
        for name in names:
            if name.endswith((".txt", ".lab")) and not name.startswith("."):
                stem = _without_suffix(text := os.path.join(parent, name))
                if stem not in stems and _without_suffix(stem) not in stems:
                    yield text


def has_transcripts(folder: Path) -> bool:
    """Whether the folder has audio with transcripts or timed labels, by its first 200 files."""
    files = [*islice(folder.rglob("*.*"), 200)]
    audio = [file for file in files if file.suffix.lower() in SUFFIXES]
    return any(map(transcript_of, audio)) or bool(audio and timed_labels.label_files(folder, audio))


def transcript_of(file: Path) -> str | None:
    """The path of the text file beside an audio file, if there is one."""
    stems = _without_suffix(str(file)), str(file)
    return next(filter(os.path.isfile, (stem + end for stem in stems for end in ENDINGS)), None)


def _without_suffix(path: str) -> str:
    return os.path.splitext(path)[0]


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
