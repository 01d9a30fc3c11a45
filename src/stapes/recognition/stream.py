"""Transcribing audio while it arrives."""

from collections.abc import Callable
from itertools import chain, groupby

import numpy as np
import soxr
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.audio.feature_stream import FeatureStream
from stapes.errors import StapesError
from stapes.recognition.chunks import ChunkEncoder
from stapes.recognition.recogniser import Recogniser, mono

# Greedy search with a memory: from the next encoder frames (T, D) to the tokens of each.
Follower = Callable[[Tensor], list[list[int]]]


class Stream:
    """Partial text is greedy. Final text comes from the recogniser's own search, in segments.

    A segment that reaches `segment_seconds` ends at the longest pause in its second half. Only its
    encoder output is held, so memory is bounded if the encoder's left context is.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        follower: Follower,
        features: FeatureSettings,
        sample_rate: int,
        segment_seconds: float,
    ) -> None:
        if sample_rate < 1000 or not 1 <= segment_seconds < float("inf"):
            raise StapesError(
                "give a stream a sample_rate in Hz, and segment_seconds of 1 or more."
            )
        self._recogniser, self._follower, model = recogniser, follower, recogniser.model
        self._resampler = None
        if sample_rate != features.sample_rate:
            self._resampler = soxr.ResampleStream(sample_rate, features.sample_rate, 1)
        self._features = FeatureStream(features)
        self._encoder = ChunkEncoder(model, recogniser.chunk, recogniser.left_chunks)
        frame_ms = features.hop_ms * model.splice.every * model.encoder.factor
        self._longest = max(2, round(1000 * segment_seconds / frame_ms))  # frames
        self._segment = model.cmvn.mean.new_zeros(0, model.encoder.width)
        self._guesses: list[list[int]] = []  # for each frame of the segment
        self._settled: list[int] = []
        self._closed = False
        self.final = ""  # the text that will not change, but that its last word may grow
        self.text = ""  # that, and a guess at the rest

    def accept(self, samples: ArrayLike | Tensor) -> str:
        """Floats in [-1, 1], any number, as (samples,) or (channels, samples). Returns `text`."""
        if self._closed:
            raise StapesError("this stream is closed. Open another for more audio.")
        try:
            given = samples if isinstance(samples, Tensor) else torch.from_numpy(np.array(samples))
            waveform = mono(given.detach()).to("cpu", torch.float32)
        except (ValueError, TypeError) as error:
            raise StapesError(f"a stream cannot take this audio. {error}") from None
        if not waveform.isfinite().all():
            raise StapesError("this piece has NaN or infinite samples. Leave it out, and go on.")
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
        features = self._features.accept(waveform, last).to(self._segment.device)
        changed = last
        for hidden in self._encoder.accept(features, last):
            self._segment = torch.cat([self._segment, hidden])
            self._guesses += (guesses := self._follower(hidden))
            changed |= any(guesses)
            while len(self._guesses) > self._longest:
                self._settle(_middle_of_pause(self._guesses[: self._longest]))
                changed = True
        if last and self._guesses:
            self._settle(len(self._guesses))
        if changed:
            self.text = self._recogniser.spell([*self._settled, *chain(*self._guesses)])

    def _settle(self, frames: int) -> None:
        [found] = self._recogniser.search(self._segment[None, :frames], torch.tensor([frames]))
        self._settled += found[0].tokens
        self._segment, self._guesses = self._segment[frames:], self._guesses[frames:]
        self.final = self._recogniser.spell(self._settled)


def _middle_of_pause(guesses: list[list[int]]) -> int:
    """The middle of the longest run without tokens in the second half; the end if there is none."""
    later = range(len(guesses) // 2, len(guesses))
    pauses = [
        list(run) for spoken, run in groupby(later, lambda at: bool(guesses[at])) if not spoken
    ]
    longest = max(pauses, key=len, default=[len(guesses)])
    return longest[len(longest) // 2]
