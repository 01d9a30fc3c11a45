"""The folder that the `prepare` stage writes: a JSON line per utterance."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, overload

import numpy as np
import orjson

from stapes.audio.reading import Clip
from stapes.corpus.config import MAIN_CORPUS, MORE_TEXT
from stapes.digests import digest_each, file_digest
from stapes.errors import StapesError
from stapes.files import Needs, read_json, read_json_lines, write_json_lines

VERSION = 1
SUMMARY, REJECTED, NOTES = "corpus.json", "rejected.jsonl", "notes.jsonl"
UNREAD = "unread.jsonl"
HELD_OUT_TEXT = "held_out_text"  # the kind of note on a transcript that dev or test has too
RERUN = "Run `stapes prepare` again."
SUMMARY_NEEDS: Needs = {
    "read": int,
    "kept": int,
    "rejected": int,
    "faults": list[str],
    "findings": {"*": {"count": int, "examples": list[str]}},
    "splits": {"*": {"utterances": int, "speakers": int, "seconds": float, "durations": dict}},
}


@dataclass(slots=True)
class Utterance:
    id: str
    audio: str  # an absolute path; empty for written text
    start: float  # seconds
    duration: float  # seconds
    text: str
    speaker: str
    checksum: str  # of the decoded samples, so it survives a move and notices an edit
    # A manifest has these only where they differ.
    rate: int = 0  # of the file, if it was opened
    corpus: str = MAIN_CORPUS  # or its name in prepare.also
    subset: str = ""  # if its split has several
    channel: int | None = None
    member: tuple[int, int] | None = None  # offset and size in bytes, if `audio` is a tar file
    matrix: int | None = None  # its offset, if `audio` is a Kaldi archive of features
    translation: str = ""
    language: str = ""  # of the translation
    document: str = ""  # or conversation
    accent: str = ""

    @property
    def clip(self) -> Clip:
        return Clip(self.audio, self.start, self.duration, self.channel, self.member)

    def as_row(self) -> dict[str, Any]:
        row = {name: getattr(self, name) for name in REQUIRED}
        for name, default in OPTIONAL.items():
            if (value := getattr(self, name)) != default:
                row[name] = value
        return row


REQUIRED = ("id", "audio", "start", "duration", "text", "speaker", "checksum")
OPTIONAL: dict[str, Any] = {"rate": 0, "corpus": MAIN_CORPUS}
OPTIONAL |= dict.fromkeys(("subset", "translation", "language", "document", "accent"), "")
OPTIONAL |= dict.fromkeys(("channel", "member", "matrix"))
FIELDS = {*REQUIRED, *OPTIONAL}


@dataclass(slots=True)
class Note:
    """Something to know of an utterance that is kept."""

    kind: str
    id: str
    detail: str


class Manifest(Sequence[Utterance]):
    """Lines are parsed when asked for, so processes share a million rows in the page cache."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            size = path.stat().st_size
            self.content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        raw, block = np.frombuffer(self.content, np.uint8), 1 << 24
        breaks = [np.flatnonzero(raw[at : at + block] == 10) + at for at in range(0, size, block)]
        self.ends = np.concatenate([[-1], *breaks, [size]])
        self.lines = np.flatnonzero(np.diff(self.ends) > 2)  # the others are blank

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifest, (self.path,)

    def __len__(self) -> int:
        return len(self.lines)

    @overload
    def __getitem__(self, index: int) -> Utterance: ...
    @overload
    def __getitem__(self, index: slice) -> list[Utterance]: ...
    def __getitem__(self, index: int | slice) -> Utterance | list[Utterance]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        line = self.lines.item(index)
        try:
            row = orjson.loads(self.content[self.ends.item(line) + 1 : self.ends.item(line + 1)])
            if not row.keys() <= FIELDS:  # a user's own
                row = {name: value for name, value in row.items() if name in FIELDS}
            return Utterance(**row)
        except (ValueError, TypeError, AttributeError):
            raise StapesError(
                f"{self.path}:{line + 1}: not a JSON object with {', '.join(REQUIRED)}. {RERUN}"
            ) from None

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.__getitem__, range(len(self)))


@dataclass(frozen=True)
class Translated(Sequence[Utterance]):
    """The utterances with their texts and their translations exchanged."""

    utterances: Sequence[Utterance]

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, index: Any) -> Any:
        own = self.utterances[index]
        return replace(own, text=own.translation, translation=own.text)


def read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / SUMMARY).is_file():
        raise StapesError(f"{folder}: has no {SUMMARY}. Name the output of `stapes prepare`.")
    return read_json(folder / SUMMARY, VERSION, SUMMARY_NEEDS, RERUN)


def read_split(folder: Path, split: str) -> Manifest:
    read_summary(folder)
    return Manifest(folder / f"{split}.jsonl")


def require_audio(folder: Path) -> None:
    if not read_summary(folder)["splits"]["train"]["seconds"]:
        raise StapesError(
            f"{folder}: has text and no audio. Give a corpus of speech, or use a recipe for text, "
            "such as lm_lstm or translate."
        )


def require_waveforms(folder: Path) -> None:
    require_audio(folder)
    if read_split(folder, "train")[0].matrix is not None:
        raise StapesError(f"{folder}: has features and no audio. Give a corpus with its audio.")


def require_transcripts(folder: Path) -> None:
    if found := read_summary(folder)["findings"].get("untranscribed"):
        raise StapesError(
            f"{folder}: {found['count']} utterances have no transcript, such as "
            f"{found['examples'][0]}, and this model learns from text. Unset prepare.untranscribed."
        )


def read_training_text(folder: Path) -> Sequence[Utterance]:
    """The training set for a model of text: without the transcripts that dev or test has too."""
    training = read_split(folder, "train")
    if HELD_OUT_TEXT not in read_summary(folder)["findings"]:
        return training
    notes = read_json_lines(folder / NOTES, {"kind": str, "id": str}, RERUN)
    held_out = {note["id"] for note in notes if note["kind"] == HELD_OUT_TEXT}
    kept = [utterance for utterance in training if utterance.id not in held_out]
    if not (kept or read_more_text(folder)):
        raise StapesError(
            f"{folder}: the dev or test set has every training sentence too. Give a model of text "
            "others to learn from, in prepare.more_text."
        )
    return kept


def read_more_text(folder: Path) -> Sequence[Utterance]:
    return read_split(folder, MORE_TEXT) if MORE_TEXT in read_summary(folder)["splits"] else ()


def write_split(folder: Path, split: str, utterances: Sequence[Utterance]) -> dict[str, str]:
    """Returns what `split_digests` will."""
    write_json_lines(file := folder / f"{split}.jsonl", map(Utterance.as_row, utterances))
    return {"file": file_digest(file), **_digests(utterances)}


def split_digests(folder: Path, split: str) -> dict[str, str]:
    """Names for a split's `audio`, and for its `labels`. Neither depends on where the files are."""
    stored = read_summary(folder)["splits"].get(split, {}).get("digests", {})
    status = (file := folder / f"{split}.jsonl").stat()
    state = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    unedited = stored.get("file") == _file_digest_in(state, file)
    return stored if unedited else _digests(read_split(folder, split))


@lru_cache(maxsize=16)
def _file_digest_in(state: tuple[int, ...], file: Path) -> str:
    """Read once for each state: a run's start asks many times, of hundreds of megabytes."""
    return file_digest(file)


def _digests(utterances: Iterable[Utterance]) -> dict[str, str]:
    return {
        "audio": digest_each(f"{u.id} {u.checksum}" for u in utterances),
        "labels": digest_each(map(_labels, utterances)),
    }


def _labels(u: Utterance) -> str:
    extras = u.translation, u.language, u.document, u.accent
    return "\t".join([f"{u.corpus} {u.speaker} {u.text}", *extras])
