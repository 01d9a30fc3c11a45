"""Transcribing audio while it arrives."""

import math
from collections.abc import Callable
from itertools import chain, groupby

import soxr
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.audio.feature_stream import FeatureStream
from stapes.audio.waveforms import checked_waveform
from stapes.config import Settings
from stapes.errors import StapesError
from stapes.recognition.chunks import ChunkEncoder
from stapes.recognition.recogniser import Recogniser

# Greedy search with a memory: from the next encoder frames (T, D) to the tokens of each.
Follower = Callable[[Tensor], list[list[int]]]


class Pacing(Settings):
    sample_rate: int = Field(16000, ge=1000)
    """The audio's, in Hz."""
    pause_seconds: float = Field(0.7, ge=0)
    """This long without a token ends a segment; 0 for never."""
    segment_seconds: float = Field(20, ge=1)
    """A segment that reaches this length ends at the longest pause in its second half."""


class Segment:
    """A stretch of a stream that is heard as an utterance of its own.

    Models learn from single utterances, and do much worse with several as their context.
    """

    def __init__(
        self, recogniser: Recogniser, follower: Follower, pause: int, longest: int
    ) -> None:
        """Both lengths are in encoder frames."""
        self.encoder = ChunkEncoder(recogniser.model, recogniser.chunk, recogniser.left_chunks)
        self.follower, self.pause, self.longest = follower, pause, longest
        self.features: list[Tensor] = []
        self.encoded: list[Tensor] = []
        self.guesses: list[list[int]] = []  # for each encoder frame
        self.quiet = -pause  # frames since a token. Silence at the start may last twice as long.

    def hear(self, features: Tensor, last: bool) -> int | None:
        """The encoder frame at which it ends, if that is now known."""
        self.features.append(features)
        for hidden in self.encoder.accept(features, last):
            self.encoded.append(hidden)
            for tokens in self.follower(hidden):
                if len(self.guesses) == self.longest:
                    return self._middle_of_longest_pause()
                self.guesses.append(tokens)
                self.quiet = 0 if tokens else self.quiet + 1
                if 0 < self.pause == self.quiet:
                    return len(self.guesses) - self.pause // 2
        return None

    def _middle_of_longest_pause(self) -> int:
        later = range(self.longest // 2, self.longest)
        runs = groupby(later, lambda frame: bool(self.guesses[frame]))
        pause = max(
            (list(run) for spoken, run in runs if not spoken), key=len, default=[self.longest]
        )
        return pause[len(pause) // 2]


class Stream:
    """Partial text is greedy. A finished segment's text is from the recogniser's own search."""

    def __init__(
        self,
        recogniser: Recogniser,
        new_follower: Callable[[], Follower],
        features: FeatureSettings,
        pacing: Pacing,
    ) -> None:
        self._recogniser, self._features = recogniser, FeatureStream(features)
        self._resampler = None
        if pacing.sample_rate != features.sample_rate:
            self._resampler = soxr.ResampleStream(pacing.sample_rate, features.sample_rate, 1)
        self._stride = recogniser.model.factor
        per_second = 1000 / features.hop_ms / self._stride
        pause = math.ceil(pacing.pause_seconds * per_second)
        longest = max(2, round(pacing.segment_seconds * per_second))
        self._new_segment = lambda: Segment(recogniser, new_follower(), pause, longest)
        self._segment, self._closed = self._new_segment(), False
        self.final = ""  # the text that will not change
        self.text = ""  # that, and a guess at the rest

    def accept(self, samples: ArrayLike | Tensor) -> str:
        """Floats in [-1, 1], any number, as (samples,) or (channels, samples). Returns `text`."""
        if self._closed:
            raise StapesError("this stream is closed. Open another for more audio.")
        waveform = checked_waveform(samples)
        self._hear(waveform, last=False)
        return self.text

    def close(self) -> str:
        """Hear the rest, however short, and return the final text of the whole stream."""
        if not self._closed:
            self._closed = True
            self._hear(torch.zeros(0), last=True)
        return self.final

    @torch.inference_mode()
    def _hear(self, waveform: Tensor, last: bool) -> None:
        if self._resampler:
            resampled = self._resampler.resample_chunk(waveform.contiguous().numpy(), last)
            waveform = torch.from_numpy(resampled)
        features = self._features.accept(waveform, last)
        if not (len(features) or last):
            return
        features = features.to(self._recogniser.model.cmvn.mean.device)
        while (end := self._segment.hear(features, last)) is not None:
            self._settle(end)
            features = torch.cat(self._segment.features)[end * self._stride :]
            self._segment = self._new_segment()
        if last and self._segment.guesses:
            self._settle(len(self._segment.guesses))
        guess = "" if last else self._recogniser.spell([*chain(*self._segment.guesses)])
        guess = guess.rstrip("\ufffd")  # the first bytes of a character, whose others are to come
        self.text = f"{self.final} {guess}".strip()

    def _settle(self, frames: int) -> None:
        hidden = torch.cat(self._segment.encoded)[None, :frames]
        [found] = self._recogniser.search(hidden, torch.tensor([frames]))
        self.final = f"{self.final} {self._recogniser.spell(found[0].tokens)}".strip()
