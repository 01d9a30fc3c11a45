"""TTS, voice conversion and speech enhancement of input of any length, one piece at a time."""

import math
from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stapes.audio.pauses import split_at_pauses
from stapes.audio.recording import Recording
from stapes.audio.samples import Samples, resampled
from stapes.nn.inference import Enhancer, Source, SpeechGenerator
from stapes.synthesis.script import Piece


class Speech(np.ndarray[tuple[int], np.dtype[np.float32]]):
    """Generated audio: a float32 NumPy array (samples,) with one more attribute, `cut_off`."""

    cut_off = False  # the model did not end by itself, and was stopped at decode.max_ratio

    @classmethod
    def of(cls, samples: Samples, cut_off: bool) -> "Speech":
        """Wrap samples, without copying them."""
        speech = samples.view(cls)
        speech.cut_off = cut_off
        return speech

    @classmethod
    def joined(cls, parts: Iterable["Speech"]) -> "Speech":
        """Concatenate the parts. The result is `cut_off` if any of them is."""
        parts = list(parts)
        samples = np.concatenate([np.zeros(0, np.float32), *parts])
        return cls.of(samples, any(part.cut_off for part in parts))

    def __array_wrap__(
        self, array: Any, context: object = None, return_scalar: bool = False
    ) -> Any:
        """Make NumPy operations on it return plain arrays and scalars."""
        # NumPy's stubs allow no scalar as the result, hence Any.
        return array[()] if array.ndim == 0 else np.asarray(array)


@torch.inference_mode()
def rendered(
    generator: SpeechGenerator[Source], sources: Iterable[Source], voice: str
) -> Iterator[Speech]:
    """Generate audio in that voice for each source: a sentence's tokens, or a waveform."""
    for source in sources:
        audio, stopped = generator.render(source, voice)
        yield Speech.of(audio.cpu().numpy(), cut_off=not stopped)


def spoken(
    synthesizer: SpeechGenerator[list[int]], pieces: Iterable[tuple[float, Piece]], voice: str
) -> Iterator[Speech]:
    """Synthesise pieces of text lazily, each after its pause in seconds."""
    for pause, piece in pieces:
        yield Speech.of(np.zeros(round(pause * synthesizer.sample_rate), np.float32), cut_off=False)
        yield from rendered(synthesizer, [piece.tokens], voice)


def converted(
    converter: SpeechGenerator[Tensor], blocks: Iterable[Samples], voice: str, longest: float
) -> Iterator[Speech]:
    """Cut mono audio at its pauses into pieces of at most `longest` seconds, and convert each."""
    pieces = split_at_pauses(blocks, converter.sample_rate, longest)
    return rendered(converter, (torch.from_numpy(piece.samples) for piece in pieces), voice)


def denoised_recording(
    denoiser: Enhancer, recording: Recording, max_attenuation: float = math.inf
) -> Iterator[Samples]:
    """Denoise each channel of a file separately.

    Args:
        denoiser: The model.
        recording: The file.
        max_attenuation: What the model removes is put back this many dB down.

    Yields:
        Blocks (samples, channels) at the file's sample rate, which add up to the file's length.
    """
    kept_share, unmixed = (
        10 ** (-max_attenuation / 20),
        np.zeros((0, recording.channels), np.float32),
    )
    to_model, to_mix = tee(recording.blocks())
    for cleaned in _denoised_channels(denoiser, recording, to_model):
        while len(unmixed) < len(cleaned):
            unmixed = np.concatenate([unmixed, next(to_mix)])
        noisy, unmixed = np.split(unmixed, [len(cleaned)])
        yield cleaned + kept_share * (noisy - cleaned)


def _denoised_channels(
    denoiser: Enhancer, recording: Recording, given: Iterable[Samples]
) -> Iterator[Samples]:
    def clean(blocks: Iterable[Samples], channel: int) -> Iterator[Samples]:
        return denoised(denoiser, (block[:, channel] for block in blocks))

    noisy = resampled(given, recording.rate, denoiser.sample_rate)
    channels = map(clean, tee(noisy, recording.channels), range(recording.channels))
    cleaned = (np.stack(blocks, 1) for blocks in zip(*channels, strict=True))
    length = 0
    for block in resampled(cleaned, denoiser.sample_rate, recording.rate):
        block = block[: recording.length - length]  # resampling twice can change the length
        length += len(block)
        yield block
    yield np.zeros((recording.length - length, recording.channels), np.float32)


@torch.inference_mode()
def denoised(denoiser: Enhancer, blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Denoise mono audio in overlapping windows, with the result of one pass over all of it."""

    def clean(samples: Samples) -> Samples:
        return denoiser(torch.from_numpy(samples)).cpu().numpy()

    reach, step = denoiser.reach, denoiser.block - 2 * denoiser.reach
    step = step if step >= reach else denoiser.block
    # The first `done` samples of `buffer` have been denoised already, and are kept as left context.
    buffer, done = np.zeros(0, np.float32), 0
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) >= done + step + reach:
            yield clean(buffer[: done + step + reach])[done : done + step]
            dropped = max(0, done + step - reach)
            buffer, done = buffer[dropped:], done + step - dropped
    yield clean(buffer)[done:]
