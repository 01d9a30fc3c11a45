"""Running a model that makes audio on input of any length, one part at a time."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from stapes.audio.pauses import split_at_pauses
from stapes.audio.reading import Samples

log = logging.getLogger(__name__)


@torch.inference_mode()
def rendered(speaker: Any, inputs: Iterable[Any], voice: str) -> Iterator[Samples]:
    for number, given in enumerate(inputs, 1):
        audio, stopped = speaker.render(given, voice)
        if not stopped:
            log.warning(
                "Part %d did not end by itself, and was cut off at decode.max_ratio.", number
            )
        yield audio.cpu().numpy()


def converted(
    converter: Any, blocks: Iterable[Samples], voice: str, longest: float
) -> Iterator[Samples]:
    pieces = split_at_pauses(blocks, converter.sample_rate, longest)
    return rendered(converter, (torch.from_numpy(piece.samples) for piece in pieces), voice)


@torch.inference_mode()
def denoised(denoiser: Any, blocks: Iterable[Samples]) -> Iterator[Samples]:
    """What one pass over the whole would give."""

    def clean(samples: Samples) -> Samples:
        return denoiser(torch.from_numpy(samples)).cpu().numpy()

    reach, step = denoiser.reach, denoiser.block - 2 * denoiser.reach
    step = step if step >= reach else denoiser.block
    held, done = np.zeros(0, np.float32), 0  # the first `done` samples of `held` are only context
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= done + step + reach:
            yield clean(held[: done + step + reach])[done : done + step]
            dropped = max(0, done + step - reach)
            held, done = held[dropped:], done + step - dropped
    yield clean(held)[done:]
