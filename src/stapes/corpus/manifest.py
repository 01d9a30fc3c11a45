"""Reading and writing a prepared corpus: a JSON-lines manifest for each split, and a summary."""

import mmap
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict, cast, overload

import numpy as np
import orjson

from stapes.audio.reading import Clip
from stapes.corpus.config import MAIN_CORPUS, MORE_TEXT
from stapes.corpus.relative_audio import RelativeAudio
from stapes.errors import StapesError
from stapes.io.digests import digest_each, file_digest
from stapes.io.files import (
    Needs,
    read_json,
    read_json_lines,
    replacing,
    write_json,
    write_json_lines,
)

VERSION = 2
ABSOLUTE_VERSION = 1  # of manifests with no relative path, which every release can read
SUMMARY, REJECTED, NOTES = "corpus.json", "rejected.jsonl", "notes.jsonl"
UNREAD = "unread.jsonl"
HELD_OUT_TEXT = "held_out_text"  # the kind of note for a transcript that dev or test has too
RERUN = "Run `stapes prepare` again."
SUMMARY_NEEDS: Needs = {
    "read": int,
    "kept": int,
    "rejected": int,
    "faults": list[str],
    "findings": {"*": {"count": int, "examples": list[str]}},
    "splits": {"*": {"utterances": int, "speakers": int, "seconds": float, "durations": dict}},
}


class Finding(TypedDict):
    """How many utterances have one kind of note, and the first few of them."""

    count: int
    examples: list[str]


class SplitSummary(TypedDict):
    """The size of one split."""

    utterances: int
    speakers: int
    seconds: float
    durations: dict[str, int]  # a histogram, keyed by each bin's lower edge in seconds
    rejected: NotRequired[int]  # rows that were lost to a fault
    held_out: NotRequired[int]  # rows that were left out because dev or test has them
    subsets: NotRequired[dict[str, dict[str, int]]]  # `utterances` and `rejected` for each set
    digests: NotRequired[dict[str, str]]  # see `split_digests`


class CorpusSummary(TypedDict):
    """The content of `corpus.json`. An earlier release's may lack `sources`, `unread` or `text`."""

    version: int
    sources: str  # a digest of the source files' bytes
    read: int  # rows; the sum of `kept` and `rejected`
    kept: int
    rejected: int
    outside_share: NotRequired[int]  # of the rejected, those beyond `prepare.train_share`
    unread: int  # lines in `unread.jsonl`
    faults: list[str]  # why the corpus cannot be used; empty if it can
    text: dict[str, str]  # the `prepare.text` settings that were applied
    findings: dict[str, Finding]  # by the kind of note
    splits: dict[str, SplitSummary]


@dataclass(slots=True)
class Utterance:
    """One line of a manifest: checked audio with its normalised text, or text alone."""

    id: str
    audio: str  # an absolute path, once it has been read; empty for text-only data
    start: float  # seconds
    duration: float  # seconds
    text: str
    speaker: str
    checksum: str  # of the decoded samples, so it survives a move and notices an edit
    # A manifest has the following fields only where they differ from these defaults.
    rate: int = 0  # the file's sample rate in Hz; 0 if the file was not opened
    corpus: str = MAIN_CORPUS  # or the corpus's name in `prepare.also`
    subset: str = ""  # the name of its set, if its split has several sets
    channel: int | None = None  # from 0; None for a mix of all channels
    member: tuple[int, int] | None = None  # offset and size in bytes, if `audio` is a tar file
    matrix: int | None = None  # offset in bytes, if `audio` is a Kaldi archive of features
    translation: str = ""
    language: str = ""  # of the translation
    document: str = ""  # or conversation
    accent: str = ""
    labelled_by_model: str = ""  # the model that wrote `text`, if one did
    noisy: str = ""  # the path of a noisy copy of `audio`, with the same times and channel
    noisy_checksum: str = ""
    labels: dict[str, str] | None = None  # the text of each auxiliary task that has its own
    columns: dict[str, str] | None = None  # in dev and test: its cells in a table's other columns

    def text_for(self, task: str) -> str:
        """What an auxiliary task such as `sub1` learns: its own labels, or else the transcript."""
        return (self.labels or {}).get(task, self.text)

    @property
    def clip(self) -> Clip:
        """The part of the audio file to read."""
        return Clip(self.audio, self.start, self.duration, self.channel, self.member)

    def as_row(self) -> dict[str, object]:
        """Return the JSON object for its line in a manifest."""
        row = {name: getattr(self, name) for name in REQUIRED}
        for name, default in OPTIONAL.items():
            if (value := getattr(self, name)) != default:
                row[name] = value
        return row


REQUIRED = ("id", "audio", "start", "duration", "text", "speaker", "checksum")
OPTIONAL: dict[str, object] = {"rate": 0, "corpus": MAIN_CORPUS}
OPTIONAL |= dict.fromkeys(("subset", "translation", "language", "document", "accent"), "")
OPTIONAL |= dict.fromkeys(("labelled_by_model", "noisy", "noisy_checksum"), "")
OPTIONAL |= dict.fromkeys(("channel", "member", "matrix", "labels", "columns"))
FIELDS = {*REQUIRED, *OPTIONAL}


@dataclass(slots=True)
class Note:
    """A warning about an utterance that is kept. `findings.MEANINGS` explains each kind."""

    kind: str
    id: str
    detail: str


class Manifest(Sequence[Utterance]):
    """The utterances in a manifest file.

    The file is memory-mapped and a line is parsed only when it is asked for, so several processes
    share a million rows in the page cache. Relative audio paths are made absolute.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.absolute = path, RelativeAudio(path)
        with path.open("rb") as file:
            size = path.stat().st_size
            self.content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        raw, block = np.frombuffer(self.content, np.uint8), 1 << 24
        breaks = [
            np.flatnonzero(raw[start : start + block] == ord("\n")) + start
            for start in range(0, size, block)
        ]
        self.ends = np.concatenate([[-1], *breaks, [size]])
        self.lines = np.flatnonzero(np.diff(self.ends) > 2)  # the others are blank

    def __reduce__(self) -> tuple[type["Manifest"], tuple[Path]]:
        return Manifest, (self.path,)

    def __len__(self) -> int:
        return len(self.lines)

    @overload
    def __getitem__(self, index: int) -> Utterance: ...
    @overload
    def __getitem__(self, index: slice) -> list[Utterance]: ...
    def __getitem__(self, index: int | slice) -> Utterance | list[Utterance]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        row = self.row(index)
        if "noisy_checksum" not in row:  # `noisy` would be a field that the user has added
            row.pop("noisy", None)
        if not row.keys() <= FIELDS:  # the user has added fields
            row = {name: value for name, value in row.items() if name in FIELDS}
        try:
            return Utterance(**row)  # type: ignore[arg-type]
        except TypeError:
            raise self._damaged(index) from None

    def row(self, index: int) -> dict[str, object]:
        """Return one line's JSON object, with an absolute path for its audio."""
        line = self.lines.item(index)
        try:
            row: dict[str, object] = orjson.loads(
                self.content[self.ends.item(line) + 1 : self.ends.item(line + 1)]
            )
            if not isinstance(audio := row["audio"], str):
                raise TypeError
        except (ValueError, TypeError, KeyError):
            raise self._damaged(index) from None
        row["audio"] = self.absolute(audio)
        if "noisy_checksum" in row:
            row["noisy"] = self.absolute(str(row.get("noisy", "")))
        return row

    def _damaged(self, index: int) -> StapesError:
        place = f"{self.path}:{self.lines.item(index) + 1}"
        return StapesError(f"{place}: not a JSON object with {', '.join(REQUIRED)}. {RERUN}")

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.__getitem__, range(len(self)))


@dataclass(frozen=True)
class Translated(Sequence[Utterance]):
    """A view of utterances in which each one's text and translation are swapped."""

    utterances: Sequence[Utterance]

    def __len__(self) -> int:
        return len(self.utterances)

    @overload
    def __getitem__(self, index: int) -> Utterance: ...
    @overload
    def __getitem__(self, index: slice) -> "Translated": ...
    def __getitem__(self, index: int | slice) -> "Utterance | Translated":
        if isinstance(index, slice):
            return Translated(self.utterances[index])
        utterance = self.utterances[index]
        return replace(utterance, text=utterance.translation, translation=utterance.text)


def read_summary(folder: Path) -> CorpusSummary:
    """Read and validate `corpus.json` in a folder that `prepare` wrote."""
    if not (folder / SUMMARY).is_file():
        raise StapesError(f"{folder}: has no {SUMMARY}. Name the output of `stapes prepare`.")
    return cast(CorpusSummary, read_json(folder / SUMMARY, VERSION, SUMMARY_NEEDS, RERUN))


def read_split(folder: Path, split: str) -> Manifest:
    """Open the manifest of `train`, `dev` or `test` in a folder that `prepare` wrote."""
    read_summary(folder)
    return Manifest(folder / f"{split}.jsonl")


def require_audio(folder: Path) -> None:
    """Raise `StapesError` if the prepared corpus has only text. Kaldi features count as audio."""
    if not read_summary(folder)["splits"]["train"]["seconds"]:
        raise StapesError(
            f"{folder}: has text and no audio. Give a corpus of speech, or use a recipe for text, "
            "such as lm_lstm or translate."
        )


def require_waveforms(folder: Path) -> None:
    """Raise `StapesError` if the prepared corpus has only text, or only Kaldi features."""
    require_audio(folder)
    if read_split(folder, "train")[0].matrix is not None:
        raise StapesError(f"{folder}: has features and no audio. Give a corpus with its audio.")


def require_transcripts(folder: Path) -> None:
    """Raise `StapesError` if any utterance of the prepared corpus is untranscribed."""
    if finding := read_summary(folder)["findings"].get("untranscribed"):
        raise StapesError(
            f"{folder}: {finding['count']} utterances have no transcript, such as "
            f"{finding['examples'][0]}, and this model learns from text. Unset "
            "prepare.untranscribed."
        )


def read_training_text(folder: Path) -> Sequence[Utterance]:
    """Return a language model's training set, which omits the texts that dev or test has too."""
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
    """Return the utterances from `prepare.more_text`, if there are any."""
    return read_split(folder, MORE_TEXT) if MORE_TEXT in read_summary(folder)["splits"] else ()


def write_split(folder: Path, split: str, utterances: Sequence[Utterance]) -> dict[str, str]:
    """Write a split's manifest, and return its digests as `split_digests` would."""
    write_json_lines(file := folder / f"{split}.jsonl", map(Utterance.as_row, utterances))
    return {"file": file_digest(file), **_digests(utterances)}


def copy_manifests(source: Path, target: Path, splits: Collection[str] | None = None) -> None:
    """Copy a prepared corpus's summary and lists, so that they can be read from anywhere.

    Args:
        source: A folder that `prepare` wrote.
        target: The folder to write or replace. It gets real files, never links, and their audio
            paths are absolute.
        splits: The splits whose manifests to copy. By default, all.
    """
    summary = read_summary(source)
    is_absolute = summary.get("version", ABSOLUTE_VERSION) == ABSOLUTE_VERSION
    with replacing(target) as scratch:
        scratch.mkdir()
        for file in (source / SUMMARY, *source.glob("*.jsonl")):
            copy, is_manifest = scratch / file.name, file.stem in summary["splits"]
            if is_manifest and splits is not None and file.stem not in splits:
                continue
            if is_manifest and not is_absolute:
                manifest = Manifest(file)
                write_json_lines(copy, map(manifest.row, range(len(manifest))))
                digests = split_digests(source, file.stem) | {"file": file_digest(copy)}
                summary["splits"][file.stem]["digests"] = digests
            else:
                shutil.copyfile(file, copy)
        if not is_absolute:
            write_json(scratch / SUMMARY, {**summary, "version": ABSOLUTE_VERSION})


def split_digests(folder: Path, split: str) -> dict[str, str]:
    """Return digests of a split's content, under the keys `audio` and `labels`.

    Neither depends on where the files are. They are computed again if the manifest was edited.
    """
    splits = read_summary(folder)["splits"]
    stored = splits[split].get("digests", {}) if split in splits else {}
    status = (file := folder / f"{split}.jsonl").stat()
    state = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    unedited = stored.get("file") == _cached_file_digest(state, file)
    return stored if unedited else _digests(read_split(folder, split))


@lru_cache(maxsize=16)
def _cached_file_digest(state: tuple[int, ...], file: Path) -> str:
    """A file's digest, cached while its `stat` values stay the same.

    A run asks for it many times as it starts, and a manifest may have hundreds of megabytes.
    """
    return file_digest(file)


def _digests(utterances: Iterable[Utterance]) -> dict[str, str]:
    return {
        "audio": digest_each(f"{u.id} {u.checksum}{u.noisy_checksum}" for u in utterances),
        "labels": digest_each(map(_labels, utterances)),
    }


def _labels(utterance: Utterance) -> str:
    extras = utterance.translation, utterance.language, utterance.document, utterance.accent
    of_tasks = map(" ".join, (utterance.labels or {}).items())
    return "\t".join(
        [f"{utterance.corpus} {utterance.speaker} {utterance.text}", *extras, *of_tasks]
    )
