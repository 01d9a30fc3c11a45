"""Timing an ASR model's export on one thread, in the runtime that it is for."""

import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from stapes.export.hosted import runner_of
from stapes.export.portable import PortableRecogniser
from stapes.export.torchscript import load_scripted

TIMED_SECONDS = 30  # of audio
WARM_UPS = 3  # TorchScript optimises a model during its first calls


def real_time_factor(path: Path, waveforms: Sequence[Tensor], rate: int) -> float | None:
    """The CPU time for each second of audio. None if the export's runtime is not installed.

    Args:
        path: The export's file or folder.
        waveforms: Utterances, of which it transcribes `TIMED_SECONDS`, one at a time.
        rate: Their sample rate.
    """
    mixed = [*waveforms[::7], *waveforms]  # they come in the order of their lengths
    starts = accumulate(map(len, mixed), initial=0)
    timed = [each for each, at in zip(mixed, starts, strict=False) if at < TIMED_SECONDS * rate]
    if runner := runner_of(path):
        if not runner.installed:
            return None
        arrays = [each.numpy() for each in (waveforms[-1], *timed)]
        seconds = sum(runner.run(path, arrays, rate, on_one_core=True).seconds[1:])
    else:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            seconds = cpu_seconds(_opened(path), timed)
        finally:
            torch.set_num_threads(threads)
    return float(f"{seconds * rate / sum(map(len, timed)):.3g}")


def _opened(path: Path) -> Callable[[Tensor], object]:
    if path.is_file():
        return load_scripted(path)
    recogniser = PortableRecogniser(path)
    return lambda waveform: recogniser.emissions([waveform])


@torch.no_grad()
def cpu_seconds(transcribe: Callable[[Tensor], object], waveforms: Sequence[Tensor]) -> float:
    """How long this process takes over the waveforms, once it has warmed up."""
    for waveform in waveforms[:WARM_UPS]:
        transcribe(waveform)
    started = time.process_time()
    for waveform in waveforms:
        transcribe(waveform)
    return time.process_time() - started
