"""The `timed_labels` format: long recordings, each with a file that times its utterances."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from stapes.audio.reading import audio_files
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Row, Sets, Unread
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.annotations import READERS, Annotation, is_tier, read_subtitles
from stapes.errors import StapesError, some_of
from stapes.text.languages import language_tag, primary_language

DESCRIPTION = "recordings with NAME.TextGrid, NAME.eaf, NAME.srt or NAME.vtt, or with an STM"
LANGUAGE = re.compile(r"\.([a-z]{2,3})([-_][A-Za-z0-9]+)*$")  # as in talk.en-GB.srt


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for one label file. A folder of them is read by the `audio_folder` format."""
    if path.suffix.lower() not in READERS or not path.is_file():
        return {}
    return {path.stem: partial(_read_one, path, settings)}


def _read_one(path: Path, settings: PrepareSettings) -> Iterator[Item]:
    return read(path.parent, [path], audio_files(path.parent), (), settings)


def label_files(root: Path, recordings: Sequence[Path], shallow: bool = False) -> list[Path]:
    """The label files under a folder, or with `shallow` in it, and those beside its recordings."""
    folders = {recording.parent for recording in recordings} | {root}
    for parent, inner, _ in () if shallow else os.walk(root):
        inner[:] = [name for name in inner if not name.startswith((".", "__"))]
        folders.add(Path(parent))
    files = (file for folder in folders for file in folder.glob("[!.]*"))
    return sorted(file for file in files if file.suffix.lower() in READERS)


def has_subtitles(folder: Path) -> bool:
    """Whether a folder has any SRT or VTT file."""
    return any(READERS.get(file.suffix.lower()) is read_subtitles for file in folder.iterdir())


def subtitles_of(recording: Path, language: str) -> Path | None:
    """The SRT or VTT file beside a recording that has what is said in it, if there is one."""
    beside = recording.parent.glob(f"{glob.escape(recording.stem)}.*")
    subtitles = (file for file in beside if READERS.get(file.suffix.lower()) is read_subtitles)
    own = [file for file in subtitles if recording.stem in (file.stem, LANGUAGE.sub("", file.stem))]
    return next(iter(_best(recording, own, language)), None)


def read(
    root: Path,
    labels: Sequence[Path],
    recordings: Sequence[Path],
    transcribed: Collection[Path],
    settings: PrepareSettings,
) -> Iterator[Item]:
    """Yield a row for each stretch that has text.

    Args:
        root: The source's folder. Its subfolders are taken to name the speakers.
        labels: The label files. Of those that one recording has, only the best are read.
        recordings: The audio files that they may be of.
        transcribed: Those that have a plain transcript, which is used instead.
        settings: For `tiers`, and for `text.language`, which chooses among subtitles.

    Raises:
        StapesError: A label file cannot be read. As one rejection it would stand for many rows.
    """
    by_name, folders = defaultdict(list), {recording.parent for recording in recordings}
    for recording in recordings:
        by_name[recording.stem].append(recording)
        by_name[recording.name].append(recording)

    def audio_of(name: str, label: Path) -> tuple[Path, ...]:
        named = by_name.get(name) or by_name.get(LANGUAGE.sub("", name), [])
        beside = [file for file in named if file.parent == label.parent]
        # Among recordings, a label is for one of them, and not for a namesake in another folder.
        return tuple(
            beside if beside or (label.parent in folders and not _is_stm(label)) else named
        )

    @cache
    def annotations_in(label: Path) -> dict[str, list[Annotation]]:
        by_recording = defaultdict[str, list[Annotation]](list)
        for each in READERS[label.suffix.lower()](label, settings.tiers):
            by_recording[each.recording or label.stem] += [each] * bool(each.text.strip())
        return by_recording

    claims: dict[tuple[Path, ...] | Path, dict[Path, list[str]]] = defaultdict(dict)
    for label in labels:
        for name in annotations_in(label) if _is_stm(label) else [label.stem]:
            claims[audio_of(name, label) or label].setdefault(label, []).append(name)
    tiers = set[str]()
    for claimed, names in claims.items():
        audio = claimed if isinstance(claimed, tuple) else ()
        if any(file in transcribed for file in audio):
            continue
        chosen = _best(audio[0], [*names], settings.text.language) if audio else [*names]
        found = [(f, n, each) for f in chosen for n in names[f] for each in annotations_in(f)[n]]
        tiers.update(each.tier for *_, each in found)
        yield from _rows(found, audio, root)
        yield from (Listing(str(label)) for label in chosen)
    for pattern in settings.tiers:
        if not any(is_tier(tier, pattern) for tier in tiers):
            yield Unread(str(root), f"no file here has text in a tier '{pattern}'. Check its name.")


def _is_stm(label: Path) -> bool:
    return label.suffix.lower() == ".stm"


def _best(recording: Path, labels: Sequence[Path], language: str) -> list[Path]:
    """A recording's label file: one beside it, in the spoken language, and of the first format.

    Several STMs are all kept, since each may have a side or a part of it.
    """
    names, spoken = (recording.stem, recording.name), primary_language(language)
    tags = {
        file: _language_of(tag[1])
        for file in labels
        if file.stem not in names and not _is_stm(file) and (tag := LANGUAGE.search(file.stem))
    }
    if not spoken and len(tags) == len(labels) and len(found := sorted({*tags.values()})) > 1:
        raise StapesError(
            f"{recording}: has subtitles in {some_of(found)}. Say which is spoken, as with "
            f"prepare.text.language={found[0]}."
        )

    def rank(file: Path) -> tuple[bool, bool, int]:
        is_elsewhere = file.parent != recording.parent and not _is_stm(file)
        return is_elsewhere, file in tags, [*READERS].index(file.suffix.lower())

    ranked = sorted((f for f in labels if not spoken or tags.get(f, spoken) == spoken), key=rank)
    return [*filter(_is_stm, ranked)] if ranked and _is_stm(ranked[0]) else ranked[:1]


def _language_of(tag: str) -> str:
    try:
        return language_tag(tag)
    except ValueError:
        return tag


def _rows(
    found: Sequence[tuple[Path, str, Annotation]], audio: Sequence[Path], root: Path
) -> Iterator[Row]:
    """One recording's rows, from each annotation with its file and the name that it has there."""
    has_sides = any(each.channel for *_, each in found)  # otherwise channel 1 is all there is
    starts = Counter(round(1000 * each.start) for *_, each in found)
    for label, name, each in found:
        where = f"{label}, at {each.start:.2f} s"
        if not audio:
            yield Rejection("", f"there is no recording called {name}. Put it beside it.", where)
        elif len(audio) > 1:
            files = some_of([os.path.relpath(file, root) for file in audio])
            yield Rejection("", f"its recording may be any of {files}. Keep one.", where)
        elif each.end <= each.start:
            yield Rejection("", "it has no times of its own, or ends too soon. Align it.", where)
        else:
            folders = (
                audio[0].relative_to(root).parts[:-1] if label.parent == audio[0].parent else ()
            )
            speaker = each.speaker or (folders[0] if folders else audio[0].stem)
            entry = Entry("", str(audio[0]), each.text, speaker, where, each.start, each.end)
            entry.channel = each.channel if has_sides else None
            if starts[start := round(1000 * each.start)] > 1:  # two people begin at once
                entry.id = f"{audio[0].stem}-{start:08}-{speaker}"
            yield entry


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
