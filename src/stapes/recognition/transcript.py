"""What was said in a recording, and the formats to write that in."""

import html
import json
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain

from stapes.errors import StapesError
from stapes.text.normalise import IS_CJK, WITHIN_CJK

LINE, CUE_SECONDS, PAUSE_SECONDS = 42, 6, 0.7  # a subtitle has up to two such lines
LONGEST_TEXT = 1_000_000  # characters to align: some 18 hours of speech


@dataclass(frozen=True)
class Word:
    text: str
    start: float  # seconds
    end: float
    confidence: float  # the product of its tokens' probabilities


@dataclass(frozen=True)
class Segment:
    text: str
    start: float
    end: float
    words: Sequence[Word] = ()  # empty if their times were not asked for


@dataclass(frozen=True)
class Transcript:
    segments: Sequence[Segment]
    duration: float  # of the recording
    truncated: bool = False  # the file lacks some of its audio, and so this lacks words
    channel: int | None = None  # from 0, if one was taken alone

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    def as_json(self, path: str = "") -> str:
        whole = {"version": 1, "path": path, "text": self.text, **asdict(self)}
        return json.dumps(whole, ensure_ascii=False) + "\n"

    def as_ctm(self, name: str) -> str:
        key, channel = re.sub(r"\s+|^;", "_", name), (self.channel or 0) + 1
        return "".join(
            f"{key} {channel} {w.start:.3f} {w.end - w.start:.3f} {w.text} {w.confidence:.3f}\n"
            for w in chain(*self._timed())
        )

    def as_srt(self) -> str:
        """SRT cannot escape what players take for markup, so other brackets stand in."""
        plain = str.maketrans("<>{}", "\u2039\u203a()")
        cues = self._cues(",", lambda text: text.translate(plain))
        return "".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))

    def as_vtt(self) -> str:
        return "WEBVTT\n\n" + "".join(self._cues(".", lambda text: html.escape(text, quote=False)))

    def _timed(self) -> list[Sequence[Word]]:
        if not all(timed := [segment.words for segment in self.segments]):
            raise StapesError(
                "this transcript has no word times. They need times=True, and a bundle or an ONNX "
                "export of a transducer or a model with CTC."
            )
        return timed

    def _cues(self, point: str, escape: Callable[[str], str]) -> Iterator[str]:
        for words in (own for timed in self._timed() for own in _grouped(timed)):
            start, end = (_clock(own, point) for own in (words[0].start, words[-1].end))
            yield f"{start} --> {end}\n{escape(chr(10).join(_lines(words)))}\n\n"


def joined(words: Sequence[Word]) -> str:
    return WITHIN_CJK.sub("", " ".join(word.text for word in words))


def phrases(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """The runs between pauses."""
    first = 0
    for end, word in enumerate(words, 1):
        if end == len(words) or words[end].start - word.end > PAUSE_SECONDS:
            yield words[first:end]
            first = end


def _grouped(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    for phrase in phrases(words):
        cue = [phrase[0]]
        for word in phrase[1:]:
            if word.end - cue[0].start > CUE_SECONDS or len(_lines([*cue, word])) > 2:
                yield cue
                cue = []
            cue.append(word)
        yield cue


def _lines(words: Sequence[Word]) -> list[str]:
    text = joined(words)
    wide = bool(IS_CJK.search(text))
    return textwrap.wrap(
        text, LINE // 2 if wide else LINE, break_long_words=wide, break_on_hyphens=False
    )


def _clock(seconds: float, point: str) -> str:
    whole, thousandths = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"
