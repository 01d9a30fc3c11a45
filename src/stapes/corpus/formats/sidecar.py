"""Audio files, each with a text file beside it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from stapes.audio.reading import SUFFIXES, audio_files
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError
from stapes.text_files import read_text

LAYOUT = "a folder of audio files, with NAME.txt or NAME.lab beside each"
ENDINGS = (".normalized.txt", ".txt", ".TXT", ".lab")  # the first is LibriTTS's


def sets(path: Path, settings: PrepareSettings) -> Sets:
    path = path.resolve()
    files = audio_files(path)
    if not any(settings.untranscribed or _transcript_of(file) for file in files):
        return {}
    read = partial(_read, untranscribed=settings.untranscribed)
    groups = defaultdict(list)
    for file in files:
        groups[file.relative_to(path).parts[0] if file.parent != path else ""].append(file)
    if not any(map(split_named, groups)):
        return {path.name: partial(read, path, files)}
    return {
        name or ".": partial(read, path / name, group, shallow=not name)
        for name, group in groups.items()
    }


def _read(
    root: Path, files: Sequence[Path], untranscribed: bool, shallow: bool = False
) -> Iterator[Item]:
    stems = {file.with_suffix("") for file in files}
    for file in files:
        # The first folder below the set's own is taken for the speaker's.
        speaker = file.relative_to(root).parts[0] if file.parent != root else ""
        if not (transcript := _transcript_of(file)):
            lacking = Rejection(file.stem, f"it has no transcript. Add {file.stem}.txt.", str(file))
            yield Entry("", str(file), "", speaker, str(file)) if untranscribed else lacking
            continue
        yield Listing(str(transcript))
        try:
            yield Entry("", str(file), read_text(transcript, 1 << 20), speaker, str(transcript))
        except StapesError as error:
            yield Rejection(file.stem, str(error), str(transcript))
    walk = root.glob if shallow else root.rglob
    for text in sorted([*walk("[!.]*.txt"), *walk("[!.]*.lab")]):
        stem = text.with_suffix("")
        known = stem in stems or stem.with_suffix("") in stems
        if not known and not stem.name.upper().startswith(("README", "LICEN", "CREDITS")):
            yield Rejection(stem.name, "it has no audio file. Add one, or move it.", str(text))


def seems_so(folder: Path) -> bool:
    """By its first files, so that a large folder of plain audio costs little."""
    files = islice(folder.rglob("*.*"), 200)
    return any(file.suffix.lower() in SUFFIXES and _transcript_of(file) for file in files)


def _transcript_of(file: Path) -> Path | None:
    beside = (file.with_name(stem + end) for stem in (file.stem, file.name) for end in ENDINGS)
    return next(filter(Path.is_file, beside), None)
