"""A step of WeNet's Conformer on one thread, with each way to its front end's weight gradient."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from benchmarks.gpu.full_size import learner_for, prepare_corpus
from benchmarks.measuring import Row, take_turns, time_row
from stapes.nn.encoders import subsampling
from stapes.training.learner import Learner

STEPS = 5


def rows() -> Iterator[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        prepare_corpus(Path(folder), 3000)
        settings = "batch.seconds=40 train.precision=fp32 vocab.type=bpe"

        def step(learner: Learner, wide: int) -> None:
            with mock.patch.object(subsampling, "WIDE", wide):
                learner.take_step()

        entrants = {
            name: partial(
                step,
                learner_for("conformer_librispeech", settings, Path(folder), torch.device("cpu")),
                wide,
            )
            for name, wide in (("oneDNN", 1 << 30), ("product", subsampling.WIDE))
        }
        times = take_turns(entrants, 1 + STEPS)
    torch.set_num_threads(threads)
    seconds = (sum(steps[1:]) / STEPS for steps in times.values())
    yield time_row("A step of `conformer_librispeech`", "with oneDNN's weight gradient", *seconds)
