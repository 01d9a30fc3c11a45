"""What a model hears in each recording of a folder, kept so that none is transcribed twice."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import orjson

from stapes import __version__
from stapes.audio.recording import truncation
from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.files import write_json_lines
from stapes.io.stamps import lasting_digest
from stapes.recognition.transcript import Segment, Word

if TYPE_CHECKING:
    from stapes.inference.transcriber import Transcriber

VERSION = 1  # of the stored files


class _Row(TypedDict, total=False):
    """A stored line: a piece, or at the end the recording's length and the format's version."""

    start: float
    end: float
    text: str
    words: list[tuple[str, float, float, float]]  # the fields of a `Word`
    duration: float
    version: int


class UnusableModel(StapesError):
    """The fault is in the model or its settings, so another recording would fail too."""


def load_timing_model(model: str, language: str, decode: Mapping[str, object]) -> "Transcriber":
    """`stapes.load`, but a model that gives no word times and confidences is refused."""
    from stapes.inference.loading import load

    try:
        transcriber = load(model, language=language, **decode)
    except StapesError as error:
        raise UnusableModel(str(error)) from None
    if transcriber.why_no_word_times:
        raise UnusableModel(f"{model}: {transcriber.why_no_word_times}")
    return transcriber


class Hearings:
    """Transcribes recordings with word times, and keeps a file for each in a folder.

    A file is named after the recording's bytes, the model's and the settings. So a killed command
    goes on where it was, several can share the folder, and the model is loaded only when needed.

    Args:
        folder: Where the files are kept.
        model: As for `stapes.load`, like `language` and `decode`.
        longest: The most seconds in a piece, if the model's own limit is higher.
    """

    def __init__(
        self, folder: Path, model: str, language: str, decode: Mapping[str, object], longest: float
    ) -> None:
        self.folder, self.model, self.language = folder, model, language
        self.decode, self.longest = decode, longest
        self.listener = listener_digest(model, (language, sorted(decode.items()), longest))

    def file_of(self, recording: Path) -> Path:
        """Where what is heard in a recording is kept, or will be."""
        return self.folder / f"{digest(self.listener, lasting_digest(recording))}.jsonl"

    def hear(self, recording: Path) -> "Heard":
        """Transcribe a recording, unless that has been done.

        Raises:
            StapesError: It cannot be read, or is cut short.
        """
        file = self.file_of(recording)
        try:
            return Heard(file)
        except (OSError, ValueError, LookupError, TypeError):  # it is missing or damaged
            write_json_lines(file, self._rows(recording))
        return Heard(file)

    def _rows(self, recording: Path) -> Iterator[_Row]:
        from stapes.inference.audio_input import AudioInput

        source = AudioInput(recording, None, None, rate := self.transcriber.sample_rate)
        for piece, segment in self.transcriber.hear(source, with_times=True):
            words = [(word.text, word.start, word.end, word.confidence) for word in segment.words]
            start, end = piece.start / rate, (piece.start + len(piece.samples)) / rate
            yield {"start": start, "end": end, "text": segment.text, "words": words}
        if source.truncated:
            raise truncation(recording)
        yield {"version": VERSION, "duration": source.duration}

    @cached_property
    def transcriber(self) -> "Transcriber":
        """The model."""
        transcriber = load_timing_model(self.model, self.language, self.decode)
        transcriber.max_seconds = min(transcriber.max_seconds, self.longest)
        return transcriber


class Heard:
    """A recording's stored file: a line for each piece of speech, and then one with its length."""

    def __init__(self, file: Path) -> None:
        self.file = file
        [last] = deque(self._rows(), maxlen=1)
        self.duration: float = last["duration"]

    def pieces(self) -> Iterator[Segment]:
        """Each piece with its margins, even if no word was heard."""
        for row in takewhile(lambda row: "words" in row, self._rows()):
            yield Segment(row["text"], row["start"], row["end"], [Word(*w) for w in row["words"]])

    def _rows(self) -> Iterator[_Row]:
        with self.file.open("rb") as lines:
            yield from map(orjson.loads, lines)


def listener_digest(model: str, settings: object) -> str:
    """A digest of all that decides what is heard: Stapes's version, the model and its settings."""
    from stapes.bundle.snapshot import as_model
    from stapes.pretrained.hub import find_snapshot, is_published

    path = find_snapshot(model).folder if is_published(model) else as_model(Path(model))
    files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    contents = [lasting_digest(f) for f in files if os.path.isfile(f) and f.name != "README.md"]
    return digest(VERSION, __version__, contents, settings)
