"""Measure training steps and losses on this machine's first GPU, and print the tables.

Without a GPU, it takes a small step of each recipe on a stand-in, and only counts the waits. It
fails if a step waits for the device more often than it should.
"""

import argparse
import gc
import logging
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.gpu import losses, stand_in
from benchmarks.gpu.full_size import learner_for, prepare_corpus
from benchmarks.gpu.waits import waits_in
from stapes.io.files import write_json

WARM_UP_STEPS, TIMED_STEPS, TIMED_SECONDS = 4, 30, 6
ROOMY_GPU_BYTES = 40e9  # a smaller GPU gets a smaller batch


class Workload(NamedTuple):
    recipe: str
    batch_seconds: float  # one GPU's part of the recipe's batch
    settings: str = ""
    most_waits: int = 1


WORKLOADS = [
    Workload("rnnt_librispeech", 600),
    Workload("conformer_librispeech", 400),
    Workload("zipformer_librispeech", 500),
    # The exact loss waits to learn which cells need a gradient, and cuDNN to reseed LSTM dropout.
    Workload("rnnt_mlperf", 1600, "train.accumulate=1", most_waits=3),
]
VARIANTS = [
    Workload("rnnt_librispeech", 600, settings)
    for settings in (
        "train.deterministic=true",
        "train.precision=fp16",
        "train.precision=tf32",
        "train.precision=fp32",
    )
]


class StepTiming(NamedTuple):
    recipe: str
    settings: str
    batch_seconds: float
    waits: list[str]  # where one step waited for the device
    audio_per_second: float | None = None
    peak_gigabytes: float | None = None
    waiting_share: float | None = None  # of the time, for the data loader


def measure(workload: Workload, corpus: Path, is_real: bool) -> StepTiming:
    """Time steps on batches that are new, as most are in training, with loading and features."""
    memory = torch.cuda.get_device_properties(0).total_memory
    seconds = round(workload.batch_seconds * min(memory / ROOMY_GPU_BYTES, 1)) if is_real else 3
    settings = f"batch.seconds={seconds} {workload.settings}"
    if not is_real:
        settings += " batch.max_seconds=3 batch.buckets=0 train.workers=0 vocab.size=100"
    learner = learner_for(workload.recipe, settings, corpus, torch.device("cuda", 0))
    try:
        for scale in learner.updater.loss_scales.values():
            scale.value = 16  # from the usual one, fp16's first steps overflow and are skipped
        for _ in range(WARM_UP_STEPS if is_real else 1):
            learner.take_step()
        found = StepTiming(workload.recipe, workload.settings, seconds, waits_in(learner.take_step))
        if not is_real:
            return found
        learner.meter.window.take()
        torch.cuda.reset_peak_memory_stats()
        deadline = time.monotonic() + TIMED_SECONDS
        for _ in range(TIMED_STEPS):
            learner.take_step()
            if time.monotonic() > deadline:
                break
        means = learner.meter.window.take()
        return found._replace(
            audio_per_second=means["audio_per_second"],
            peak_gigabytes=torch.cuda.max_memory_allocated() / 1e9,
            waiting_share=means["waiting_share"],
        )
    finally:
        learner.close()


def step_timings(workloads: list[Workload], is_real: bool) -> Iterator[StepTiming]:
    with tempfile.TemporaryDirectory() as folder:
        prepare_corpus(Path(folder), 7000 if is_real else 600)
        for workload in workloads:
            yield measure(workload, Path(folder), is_real)
            gc.collect()
            torch.cuda.empty_cache()


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def shown(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def print_steps(workloads: list[Workload], is_real: bool) -> list[StepTiming]:
    heads = "Recipe", "Settings", "Batch, s", "Audio, s/s", "Peak, GB", "Waiting for data", "Waits"
    print_row(*heads)
    print_row(*["---"] * len(heads))
    found = []
    for step in step_timings(workloads, is_real):
        found.append(step)
        figures = shown(step.audio_per_second, ",.0f"), shown(step.peak_gigabytes, ".1f")
        print_row(*step[:3], *figures, shown(step.waiting_share, ".0%"), len(step.waits))
    return found


def print_losses() -> list[losses.LossTiming]:
    heads = "Loss", "Batch", "Stapes", "Baseline", "Ratio"
    print_row(*heads)
    print_row(*["---"] * len(heads))
    found = list(losses.timings())
    for name, batch, ours, our_memory, theirs, their_memory in found:
        peer = f"{theirs:.1f} ms, {their_memory:,.0f} MB" if theirs else "out of memory"
        ratio = f"{theirs / ours:.1f}×" if theirs else ""
        print_row(name, batch, f"{ours:.1f} ms, {our_memory:,.0f} MB", peer, ratio)
    print()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    parser.add_argument("--recipe", help="measure only this ASR recipe")
    parser.add_argument("--seconds", type=float, default=600, help="its batch, in seconds")
    parser.add_argument("--set", default="", metavar="'KEY=VALUE ...'", help="its other settings")
    options = parser.parse_args()
    logging.getLogger("stapes").setLevel(logging.ERROR)
    if not (is_real := torch.cuda.is_available()):
        stand_in.install()
        print("There is no GPU here. This is a stand-in, which tells nothing of speed or memory.")
    device = torch.cuda.get_device_name()
    print(f"Device: {device}, with torch {torch.__version__}\n")

    workloads = WORKLOADS + VARIANTS * is_real
    if options.recipe:
        workloads = [Workload(options.recipe, options.seconds, options.set, sys.maxsize)]
    loss_timings = print_losses() if is_real and not options.recipe else []
    steps = print_steps(workloads, is_real)
    if options.json:
        figures = {
            "device": device,
            "torch": torch.__version__,
            "losses": [timing._asdict() for timing in loss_timings],
            "steps": [step._asdict() for step in steps],
        }
        write_json(options.json, figures)
    for workload, step in zip(workloads, steps, strict=True):
        if len(step.waits) > workload.most_waits:
            sys.exit(f"A step of {step.recipe} waits for the device at {', '.join(step.waits)}.")


if __name__ == "__main__":
    main()
