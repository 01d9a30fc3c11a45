"""The audio that a `Transcriber` is given, a file or samples, as pieces to recognise."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from torch import Tensor

from stapes.audio.blocks import read_blocks
from stapes.audio.pauses import Piece, split_at_pauses, without_gaps
from stapes.audio.reading import resample
from stapes.audio.recording import Recording, checked_rate
from stapes.audio.samples import BLOCK, Samples
from stapes.audio.speech_detection import speech_pieces
from stapes.audio.waveforms import checked_waveform
from stapes.errors import StapesError

Audio = str | os.PathLike[str] | Samples | Tensor


class AudioInput:
    """One recording, which is read once, block by block, in mono at the model's rate.

    Args:
        audio: A file's path, or samples.
        sample_rate: That of the samples, if it is not the model's.
        channel: The channel to take, from 0. With None they are mixed.
        rate: The model's sample rate.

    Attributes:
        recording: The file, if it is one.
        duration: The seconds that have been read so far.
    """

    def __init__(
        self, audio: Audio, sample_rate: int | None, channel: int | None, rate: int
    ) -> None:
        self.rate, self.duration = rate, 0.0
        self.recording: Recording | None = None
        if isinstance(audio, str | os.PathLike):
            if sample_rate:
                raise StapesError("a file knows its own rate. Leave out sample_rate.")
            self.recording = Recording(Path(audio))
            self._blocks = self._counted(read_blocks(self.recording, rate, channel))
        else:
            input_rate = checked_rate(sample_rate or rate, "the audio")
            samples = resample(checked_waveform(audio, channel).numpy(), input_rate, rate)
            self._blocks = self._counted(np.array_split(samples, len(samples) // BLOCK + 1))

    @property
    def truncated(self) -> bool:
        """Whether the file has turned out to lack some of its audio."""
        return self.recording is not None and self.recording.truncated

    def speech(self, longest: float) -> Iterator[Piece]:
        """Its speech alone, in pieces of at most this many seconds."""
        return speech_pieces(self._blocks, self.rate, longest)

    def everything(self, longest: float) -> Iterator[Piece]:
        """All of its audio, in such pieces."""
        pieces = split_at_pauses(self._blocks, self.rate, longest)
        return without_gaps(pieces, self.recording.gaps, self.rate) if self.recording else pieces

    def _counted(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        samples = 0
        for block in blocks:
            samples += len(block)
            self.duration = samples / self.rate
            yield block
