"""Whole training steps of a 10M-parameter Conformer transducer, on LibriSpeech's lengths."""

import csv
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchaudio.functional import rnnt_loss
from torchaudio.models import Conformer

from benchmarks.measuring import Row, Work, take_turns
from stapes.batching.config import AugmentSettings, UtteranceBatchSettings
from stapes.batching.mixing import Portion
from stapes.batching.sources import StoredFeatures
from stapes.batching.speech import SpeechStream
from stapes.corpus.manifest import Utterance
from stapes.families.transducer.config import LossSettings, ModelSettings
from stapes.families.transducer.model import StatelessPredictor, Transducer
from stapes.families.transducer.task import TransducerTask
from stapes.nn.cmvn import Cmvn
from stapes.nn.encoders.config import ConformerSettings
from stapes.nn.encoders.subsampling import Subsampling
from stapes.recipe import load_recipe
from stapes.text.config import VocabSettings
from stapes.text.learning import learn_vocabulary
from stapes.training.config import TrainSettings
from stapes.training.distributed.world import World, has_native_bfloat16
from stapes.training.learner import Learner

ENCODER = ConformerSettings(channels=64, width=256, layers=6, heads=4, feed_forward=1024, kernel=31)
MODEL = ModelSettings(encoder=ENCODER, joiner=512)
STEPS, BATCH_SECONDS = 4, 100


@dataclass
class RandomFeatures:
    frames: np.ndarray
    collate = staticmethod(StoredFeatures.collate)

    def read(self, utterance: int, speed: int, seed: int) -> torch.Tensor:
        return torch.randn(self.frames[utterance, 0], 80)


class Data:
    """Stands in for `SpeechData`: real lengths and texts, the same batches for every loop."""

    def __init__(self, table: Path) -> None:
        with table.open() as stream:
            lines = list(csv.DictReader(stream, delimiter="\t"))
        utterances = [
            Utterance(r["id"], "", 0, float(r["seconds"]), r["text"], "", "") for r in lines
        ]
        settings = VocabSettings(type="bpe", size=500)
        self.tokenizer = learn_vocabulary([u.text for u in utterances], settings)
        frames = np.array([[round(100 * u.duration)] for u in utterances])
        batch = UtteranceBatchSettings(seconds=BATCH_SECONDS, pad_multiple=16)
        every = np.arange(len(frames))
        self.stream = SpeechStream(
            utterances,
            RandomFeatures(frames),
            self.tokenizer,
            [Portion(every, len(every))],
            0 * every,
            0 * every,
            batch,
            AugmentSettings(),
            10,
        )
        self.batches = self.stream.epoch_batches(0, 1)[: 1 + STEPS]
        self.load = self.stream.load

    def epoch_batches(self, seed: int, epoch: int) -> Sequence[np.ndarray]:
        return self.batches

    def training_stream(self, fewest_frames: Callable, *how: object) -> tuple["Data", dict]:
        return self, {}

    def dev_stream(self) -> "Data":
        return self


def plain_loop(data: Data) -> tuple[Work, int]:
    """torchaudio's Conformer and loss, between the same front end, predictor and joiner."""
    front, predictor = (
        Subsampling(80, ENCODER),
        StatelessPredictor(500, MODEL.predictor, 512, blank_id=0),
    )
    conformer = Conformer(256, 4, 1024, 6, 31, dropout=0.1)
    for layer in conformer.conformer_layers:  # ours has no dropout inside its modules either
        layer.self_attn.dropout = layer.ffn1.sequential[3].p = layer.ffn2.sequential[3].p = 0.0
    to_joiner, output = nn.Linear(256, 512), nn.Linear(512, 500)
    model = nn.ModuleList([front, conformer, to_joiner, predictor, output])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    batches = iter(data.batches)

    def work() -> None:
        batch = data.load(next(batches)).to(torch.device("cpu"))
        lengths = (batch.lengths + 3) // 4
        padded = nn.functional.pad(batch.features, (0, 0, 3, 3))
        hidden, _ = conformer(front(padded)[:, : lengths.max()], lengths)
        joined = to_joiner(hidden)[:, :, None] + predictor.along(batch.targets)[:, None]
        integers = (tensor.int() for tensor in (batch.targets, lengths, batch.target_lengths))
        rnnt_loss(output(joined.relu_()), *integers, blank=0).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()

    return work, sum(weight.numel() for weight in model.parameters())


def trainer_loop(data: Data, loss_type: str, **settings: object) -> tuple[Work, int]:
    loss = LossSettings(type=loss_type, ctc_weight=0)
    model = Transducer(MODEL, loss, Cmvn(torch.zeros(80), torch.ones(80), False), 500, blank_id=0)
    family = replace(load_recipe("rnnt").spec, model=MODEL, loss=loss)
    train = TrainSettings(lr=1e-5, max_epochs=1000, **settings)
    learner = Learner(TransducerTask(model, family, data), train, World())
    size = sum(weight.numel() for weight in model.parameters())
    return learner.take_step, size


def rows() -> Iterator[Row]:
    table = Path(os.environ.get("STAPES_TEST_DATA", "")) / "librispeech_lengths.tsv"
    if not table.is_file():
        yield "Training step", "skipped: set STAPES_TEST_DATA", "", "", ""
        return
    torch.manual_seed(0)
    data = Data(table)
    best = "bf16" if has_native_bfloat16(torch.device("cpu")) else "fp32"
    loops = {
        "peer": plain_loop(data),
        "exact loss, fp32": trainer_loop(data, "exact", precision="fp32"),
        f"exact loss, {best}": trainer_loop(data, "exact"),
        f"pruned loss, {best}": trainer_loop(data, "pruned"),
        f"pruned loss, {best}, `train.compile`": trainer_loop(data, "pruned", compile=True),
    }
    assert abs(loops["exact loss, fp32"][1] / loops["peer"][1] - 1) < 0.01
    # Each step is a new batch, so the cost of new shapes counts. The first is a warm-up.
    times = take_turns({name: work for name, (work, _) in loops.items()}, 1 + STEPS)
    seconds = {name: sum(steps[1:]) for name, steps in times.items()}
    audio = sum(data.load(batch).counts["seconds"] for batch in data.batches[1:])
    theirs, peer = seconds.pop("peer"), "torchaudio's Conformer and loss, fp32"
    for name, ours in seconds.items():
        speeds = (f"{audio / time:.0f} s of audio/s" for time in (theirs, ours))
        yield f"Training step, {name}", peer, *speeds, f"{theirs / ours:.1f}×"
        peer = "the same"

    yield "First step with `train.compile`", "", "", f"{list(times.values())[-1][0]:.0f} s", ""

    plan = [batch[:, 2] for batch in data.stream.epoch_batches(0, 1)]
    padded = sum(len(frames) * (frames.max() + -frames.max() % 16) for frames in plan)
    yield (
        "Padding, LibriSpeech's lengths",
        "",
        "",
        f"{1 - sum(map(sum, plan)) / padded:.1%} of frames",
        "",
    )
