"""Streaming ASR: transcribing audio while it arrives, with endpoint detection."""

import math
from collections.abc import Callable
from itertools import chain, groupby

import soxr
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Tensor

from stapes.audio.config import FrontEndSettings
from stapes.audio.feature_stream import FeatureStream
from stapes.audio.waveforms import checked_waveform
from stapes.config import Settings
from stapes.errors import StapesError
from stapes.recognition.chunks import ChunkEncoder
from stapes.recognition.recogniser import Recogniser

# A stateful greedy search. It maps the next encoder frames (T, D) to each frame's tokens.
StreamingSearch = Callable[[Tensor], list[list[int]]]


class Pacing(Settings):
    """A stream's sample rate, and its endpointing rules."""

    sample_rate: int = Field(16000, ge=1000)
    """The sample rate of the incoming audio, in Hz."""
    pause_seconds: float = Field(0.7, ge=0)
    """Endpointing: a segment ends after this many seconds without a token; 0 for never."""
    segment_seconds: float = Field(20, ge=1)
    """A segment that reaches this length ends at the longest pause in its second half."""


class Segment:
    """A stretch of a stream that is decoded as an utterance of its own.

    Models are trained on single utterances, and do much worse with several as their context.
    """

    def __init__(
        self, recogniser: Recogniser, search: StreamingSearch, pause: int, longest: int
    ) -> None:
        """It ends after `pause` encoder frames without a token, or at `longest` frames."""
        self.encoder = ChunkEncoder(recogniser.model, recogniser.chunk, recogniser.left_chunks)
        self.search, self.pause, self.longest = search, pause, longest
        self.features: list[Tensor] = []
        self.encoded: list[Tensor] = []
        self.frame_tokens: list[list[int]] = []  # the greedy search's, for each encoder frame
        self.silent_frames = -pause  # since the last token; leading silence may be twice as long

    def accept(self, features: Tensor, last: bool) -> int | None:
        """Decode more features (frames, bins). Returns the endpoint's encoder frame, if found."""
        self.features.append(features)
        for hidden in self.encoder.accept(features, last):
            self.encoded.append(hidden)
            for tokens in self.search(hidden):
                if len(self.frame_tokens) == self.longest:
                    return self._middle_of_longest_pause()
                self.frame_tokens.append(tokens)
                self.silent_frames = 0 if tokens else self.silent_frames + 1
                if 0 < self.pause == self.silent_frames:
                    return len(self.frame_tokens) - self.pause // 2
        return None

    def _middle_of_longest_pause(self) -> int:
        second_half = range(self.longest // 2, self.longest)
        runs = groupby(second_half, lambda frame: bool(self.frame_tokens[frame]))
        pause = max(
            (list(run) for spoken, run in runs if not spoken), key=len, default=[self.longest]
        )
        return pause[len(pause) // 2]


class Stream:
    """Transcribes one stream of audio, which it cuts into segments at pauses.

    Partial results come from a greedy search. Each finished segment is decoded again with the
    recogniser's own search.

    Attributes:
        final: The text of the finished segments, which will not change.
        text: `final`, followed by the partial result for the current segment.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        new_search: Callable[[], StreamingSearch],
        features: FrontEndSettings,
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
        self._new_segment = lambda: Segment(recogniser, new_search(), pause, longest)
        self._segment, self._closed = self._new_segment(), False
        self.final = ""
        self.text = ""

    def accept(self, samples: ArrayLike | Tensor) -> str:
        """Take more audio, and return `text`.

        Args:
            samples: Any number of floats in [-1, 1], as (samples,) or (channels, samples).

        Raises:
            StapesError: If the stream is closed.
        """
        if self._closed:
            raise StapesError("this stream is closed. Open another for more audio.")
        waveform = checked_waveform(samples)
        self._process(waveform, last=False)
        return self.text

    def close(self) -> str:
        """Decode the remaining audio, however short, and return the whole stream's final text."""
        if not self._closed:
            self._closed = True
            self._process(torch.zeros(0), last=True)
        return self.final

    @torch.inference_mode()
    def _process(self, waveform: Tensor, last: bool) -> None:
        if self._resampler:
            resampled = self._resampler.resample_chunk(waveform.contiguous().numpy(), last)
            waveform = torch.from_numpy(resampled)
        features = self._features.accept(waveform, last)
        if not (len(features) or last):
            return
        features = features.to(self._recogniser.model.cmvn.mean.device)
        while (end := self._segment.accept(features, last)) is not None:
            self._finalise(end)
            features = torch.cat(self._segment.features)[end * self._stride :]
            self._segment = self._new_segment()
        if last and self._segment.frame_tokens:
            self._finalise(len(self._segment.frame_tokens))
        partial = "" if last else self._recogniser.spell([*chain(*self._segment.frame_tokens)])
        partial = partial.rstrip("\ufffd")  # an incomplete UTF-8 character
        self.text = f"{self.final} {partial}".strip()

    def _finalise(self, frames: int) -> None:
        hidden = torch.cat(self._segment.encoded)[None, :frames]
        [hypotheses] = self._recogniser.search(hidden, torch.tensor([frames]))
        self.final = f"{self.final} {self._recogniser.spell(hypotheses[0].tokens)}".strip()
