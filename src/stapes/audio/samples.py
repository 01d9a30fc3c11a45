"""The types of decoded audio, and resampling a stream of it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # full scale is 1

BLOCK = 1 << 16  # samples of each channel
# Bytes in a sample of each uncompressed format, by libsndfile's names.
WIDTHS = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
WIDTHS |= dict.fromkeys(("PCM_U8", "PCM_S8", "ULAW", "ALAW"), 1)


class Block(NamedTuple):
    """Consecutive samples from a decoder."""

    samples: Samples  # (samples, channels)
    rate: int
    coding: str = "PCM_16"  # libsndfile's name for the sample format that held them
    after_loss: bool = False  # the file lacks audio that belongs just before these samples
    is_gap: bool = False  # these samples are silence that fills a gap in the file's timestamps


def resampled(blocks: Iterable[Samples], rate: int, new_rate: int) -> Iterator[Samples]:
    """Resample a stream of blocks, (samples,) or (samples, channels), as if it were one piece."""
    if rate == new_rate:
        yield from blocks
        return
    stream = None
    for block in blocks:
        channels = block.shape[1] if block.ndim > 1 else 1
        stream = stream or soxr.ResampleStream(rate, new_rate, channels)
        yield stream.resample_chunk(np.ascontiguousarray(block))
    if stream:
        yield stream.resample_chunk(np.ascontiguousarray(block[:0]), last=True)
