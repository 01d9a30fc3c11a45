"""A recording's transcript with word timestamps, and its output formats: JSON, CTM, SRT and VTT."""

import html
import json
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice

from stapes.errors import StapesError
from stapes.text.normalise import IS_CJK, WITHIN_CJK
from stapes.text.word_breaks import UNSPACED

LINE = 42  # characters in a line of subtitles; a cue has up to two lines
CUE_SECONDS = 6  # the longest that a cue lasts
PAUSE_SECONDS = 0.7  # a longer gap between words ends a phrase
BREAK = "\v"  # where a line may break, in a script without spaces
LONGEST_TEXT = 1_000_000  # characters to align: some 18 hours of speech


@dataclass(frozen=True)
class Word:
    """A word, with its start and end in seconds from the start of the recording."""

    text: str
    start: float
    end: float
    confidence: float
    """The product of its tokens' probabilities, from 0 to 1."""


@dataclass(frozen=True)
class Segment:
    """A stretch of speech, with its start and end in seconds from the start of the recording."""

    text: str
    start: float
    end: float
    words: Sequence[Word] = ()  # empty if their times were not asked for


@dataclass(frozen=True)
class Transcript:
    """What was said in a recording.

    Attributes:
        segments: The stretches of speech, in order.
        duration: The recording's length in seconds.
        truncated: Whether the file lacks some of its audio, so that words may be missing.
        channel: The channel that was transcribed, from 0, if one was taken alone.
    """

    segments: Sequence[Segment]
    duration: float
    truncated: bool = False
    channel: int | None = None

    @property
    def text(self) -> str:
        """The whole text: the segments' texts, joined with spaces."""
        return " ".join(segment.text for segment in self.segments)

    @property
    def words(self) -> list[Word]:
        """All the words in order, with their times. Empty if times were not asked for."""
        return [word for segment in self.segments for word in segment.words]

    def as_json(self, path: str = "") -> str:
        """One line of JSON: a format `version`, the audio's `path`, `text` and all the fields."""
        record = {"version": 1, "path": path, "text": self.text, **asdict(self)}
        return json.dumps(record, ensure_ascii=False) + "\n"

    def as_ctm(self, name: str) -> str:
        """NIST's CTM format: a line of `name channel start duration word confidence` per word.

        Channels count from 1. Whitespace in `name`, and a leading semicolon, become underscores.

        Raises:
            StapesError: If the transcript has no word times.
        """
        key, channel = re.sub(r"\s+|^;", "_", name), (self.channel or 0) + 1
        return "".join(
            f"{key} {channel} {w.start:.3f} {w.end - w.start:.3f} {w.text} {w.confidence:.3f}\n"
            for w in chain(*self._timed())
        )

    def as_srt(self) -> str:
        """Subtitles in the SubRip (SRT) format.

        SRT cannot escape the angle brackets and braces that players take for markup, so they are
        replaced with similar brackets.

        Raises:
            StapesError: If the transcript has no word times.
        """
        plain = str.maketrans("<>{}", "\u2039\u203a()")
        cues = self._cues(",", lambda text: text.translate(plain))
        return "".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))

    def as_vtt(self) -> str:
        """Subtitles in the WebVTT format.

        Raises:
            StapesError: If the transcript has no word times.
        """
        return "WEBVTT\n\n" + "".join(self._cues(".", lambda text: html.escape(text, quote=False)))

    def _timed(self) -> list[Sequence[Word]]:
        if not all(timed := [segment.words for segment in self.segments]):
            raise StapesError(
                "this transcript has no word times. They need times=True, and a bundle or an ONNX "
                "export of a transducer or a model with CTC."
            )
        return timed

    def _cues(self, decimal_mark: str, escape: Callable[[str], str]) -> Iterator[str]:
        for segment, timed in zip(self.segments, self._timed(), strict=True):
            for words in _grouped(_with_spaces(timed, segment.text)):
                times = words[0].start, words[-1].end
                start, end = (_clock(time, decimal_mark) for time in times)
                yield f"{start} --> {end}\n{escape(chr(10).join(_lines(words)))}\n\n"


def segments_of(words: Sequence[Word], text: str) -> list[Segment]:
    """Divide the timed words of a text into segments, at the pauses."""
    segments, remaining = [], iter(words)
    for phrase in phrases(_with_spaces(words, text)):
        own = [*islice(remaining, len(phrase))]
        segments.append(Segment(_joined(phrase).replace(BREAK, ""), own[0].start, own[-1].end, own))
    return segments


def _with_spaces(words: Sequence[Word], text: str) -> list[Word]:
    """Start each word with a space, or with a `BREAK` where Thai or its like has none in `text`."""
    spaced, position = [], 0
    for word in words:
        found = text.find(word.text, position)
        is_unspaced = UNSPACED.search(text, max(position - 1, 0), position + 1)
        space = BREAK if found == position and is_unspaced else " "
        spaced.append(replace(word, text=space + word.text))
        position = position if found < 0 else found + len(word.text)
    return spaced


def _joined(spaced: Sequence[Word]) -> str:
    """Join what `_with_spaces` gave. Chinese and Japanese characters get no space between them."""
    return WITHIN_CJK.sub("", "".join(word.text for word in spaced)[1:])


def phrases(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Split words into phrases, at each pause longer than `PAUSE_SECONDS`."""
    first = 0
    for end, word in enumerate(words, 1):
        if end == len(words) or words[end].start - word.end > PAUSE_SECONDS:
            yield words[first:end]
            first = end


def _grouped(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Split words into subtitle cues."""
    for phrase in phrases(words):
        cue = [phrase[0]]
        for word in phrase[1:]:
            if word.end - cue[0].start > CUE_SECONDS or len(_lines([*cue, word])) > 2:
                yield cue
                cue = []
            cue.append(word)
        yield cue


def _lines(words: Sequence[Word]) -> list[str]:
    text = _joined(words)
    wide = bool(IS_CJK.search(text))
    width = LINE // 2 if wide else LINE
    lines = textwrap.wrap(
        text, width, replace_whitespace=False, break_long_words=wide, break_on_hyphens=False
    )
    return [line.replace(BREAK, "") for line in lines]


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, thousandths = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{thousandths:03}"
