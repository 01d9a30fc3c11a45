"""Parakeet TDT against transformers: its logits, the loss with its joiner, and transcription.

python -m benchmarks tdt                   the loss on random weights, with no download
python -m benchmarks.tdt SOURCE [MODEL]    the logits, the loss and the search of a published model
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.loss.loss_tdt import tdt_loss as reference_loss

from benchmarks.measuring import Row, extra_megabytes, race, take_turns, time_row
from stapes.batching.buckets import sorted_batches
from stapes.bundle import Bundle
from stapes.corpus.config import PrepareSettings
from stapes.corpus.whole import read_whole
from stapes.families.parakeet.model import Parakeet
from stapes.inference.sets import BATCH_SECONDS
from stapes.losses.joiner import Joiner
from stapes.losses.tdt import tdt_loss
from stapes.losses.transducer import Lattices
from stapes.nn.sentences import padded
from stapes.pretrained.encoder import SAMPLE_RATE
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser
from stapes.training.distributed.launch import TUNING

MODEL = "nvidia/parakeet-tdt-0.6b-v3"
TOKENS, DURATIONS, JOINER = 8193, 5, 640  # that model's sizes
SIGMA, LOSS_SECONDS = 0.05, 20  # the recipe's, and the audio in one of its batches
LOSS_PEER = "joiner + transformers' `tdt_loss`"


@dataclass
class LossCase:
    """A batch at the joiner. Each side computes the gradients of the summed loss."""

    encoded: Tensor
    predicted: Tensor
    output: nn.Linear
    lattices: Lattices
    durations: int

    def __post_init__(self) -> None:
        self.inputs = [self.encoded.requires_grad_(), self.predicted.requires_grad_()]
        self.inputs += self.output.parameters()
        self.blank_id = self.output.out_features - self.durations - 1

    def peer(self) -> tuple[Tensor, ...]:
        hidden = (self.encoded[:, :, None] + self.predicted[:, None]).relu_()
        logits = nn.functional.linear(hidden, self.output.weight, self.output.bias)
        loss = reference_loss(
            *(logits[..., : -self.durations], logits[..., -self.durations :]),
            *(self.lattices.targets, self.lattices.frame_counts, self.lattices.target_counts),
            *(self.blank_id, list(range(self.durations)), SIGMA, "sum"),
        )
        return torch.autograd.grad(loss, self.inputs)

    def ours(self) -> tuple[Tensor, ...]:
        joiner, sides = Joiner(self.output.weight, self.output.bias), (self.encoded, self.predicted)
        losses = tdt_loss(
            joiner, *sides, self.lattices, self.durations, blank_id=self.blank_id, sigma=SIGMA
        )
        return torch.autograd.grad(losses.sum(), self.inputs)

    def rows(self, label: str) -> Iterator[Row]:
        for ours, theirs in zip(self.ours(), self.peer(), strict=True):
            assert (ours - theirs).norm() < 1e-2 * theirs.norm()
        seconds = race({"peer": self.peer, "ours": self.ours}, rounds=3)
        yield time_row(f"TDT loss, {label}", LOSS_PEER, seconds["peer"], seconds["ours"])
        most, least = extra_megabytes(self.peer), max(extra_megabytes(self.ours), 1)
        figures = f"{most:.0f} MB", f"{least:.0f} MB", f"1/{most / least:.1f}"
        yield f"TDT loss, {label}, extra memory", LOSS_PEER, *figures


def random_case(batch: int = 8, longest: int = 62) -> LossCase:
    """Utterances of 4 to 5 s, as length bucketing gives them, with 3 to 5 tokens a second."""
    torch.manual_seed(0)
    frames = torch.linspace(0.8 * longest, longest, batch).long()
    counts = (frames * (0.24 + 0.16 * torch.rand(batch))).long()
    width = int(counts.max())
    lattices = Lattices(torch.randint(TOKENS - 1, (batch, width)), frames, counts)
    sides = torch.randn(batch, longest, JOINER), torch.randn(batch, width + 1, JOINER)
    return LossCase(*sides, nn.Linear(JOINER, TOKENS + DURATIONS), lattices, DURATIONS)


@torch.no_grad()
def trained_case(bundle: Bundle, waveforms: Sequence[Tensor], texts: Sequence[str]) -> LossCase:
    """The middle one of the batches that training would make of these utterances."""
    batches = _batches(waveforms, LOSS_SECONDS)
    batch, model = batches[len(batches) // 2], bundle.model
    assert isinstance(model, Parakeet)
    hidden, frames = model(*bundle.recogniser().features_of([waveforms[row] for row in batch]))
    tokens = bundle.encode([texts[row] for row in batch])
    targets, counts = padded(tokens, 0), torch.tensor(list(map(len, tokens)))
    sides = model.encoder_projector(hidden), model.decoder.along(targets)
    return LossCase(*sides, model.joint.head, Lattices(targets, frames, counts), model.durations)


def _batches(waveforms: Sequence[Tensor], seconds: float) -> list[list[int]]:
    samples = np.array(list(map(len, waveforms)))
    return [list(batch) for batch in sorted_batches(samples, seconds * SAMPLE_RATE)]


def transcription_rows(
    bundle: Bundle, waveforms: Sequence[Tensor], texts: Sequence[str], rounds: int
) -> Iterator[Row]:
    """Greedy search, from waveforms to text. All get the same batches, which are of like length."""
    assert bundle.blueprint.base
    folder = bundle.blueprint.base.snapshot().folder
    peer = transformers.ParakeetForTDT.from_pretrained(folder).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)

    def by_peer(batch: list[Tensor]) -> list[str]:
        inputs = extractor([waveform.numpy() for waveform in batch], sampling_rate=SAMPLE_RATE)
        steps = peer.generate(**inputs).sequences.tolist()
        return list(map(bundle.blueprint.tokenizer.decode, steps))

    entrants = {
        "peer": by_peer,
        "float32": bundle.recogniser().transcribe,
        "int8": bundle.recogniser(int8=True).transcribe,
    }
    heard = {name: [""] * len(texts) for name in entrants}

    @torch.inference_mode()
    def transcribe(name: str) -> None:
        for batch in _batches(waveforms, BATCH_SECONDS):
            found = entrants[name]([waveforms[row] for row in batch])
            for row, text in zip(batch, found, strict=True):
                heard[name][row] = text

    def wer(name: str) -> str:
        plain = Normaliser(TextSettings(case="lower", punctuation="remove"))
        pairs = zip(map(plain, texts), map(plain, heard[name]), strict=True)
        aligned = [Alignment.of(*pair, "word") for pair in pairs]
        return f"WER {100 * sum(a.errors for a in aligned) / sum(a.words for a in aligned):.1f}"

    with torch.inference_mode():
        for entrant in entrants.values():  # so that none pays for reading its weights from disk
            entrant(list(waveforms[:1]))
    times = take_turns({name: partial(transcribe, name) for name in entrants}, rounds)
    seconds = {name: float(np.median(each)) for name, each in times.items()}
    for name in ("float32", "int8"):
        yield (
            f"Parakeet's greedy search, {name}",
            "transformers' batched `generate`",
            *(f"{seconds[side]:.1f} s, {wer(side)}" for side in ("peer", name)),
            f"{seconds['peer'] / seconds[name]:.1f}×",
        )


@torch.no_grad()
def logit_rows(bundle: Bundle, waveform: Tensor, text: str) -> Iterator[Row]:
    """How far each side's float32 logits are from transformers' in float64, on one lattice."""
    model = bundle.model
    assert bundle.blueprint.base and isinstance(model, Parakeet)
    folder, head = bundle.blueprint.base.snapshot().folder, model.head
    peer = transformers.ParakeetForTDT.from_pretrained(folder).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs, targets = (
        extractor([waveform.numpy()], sampling_rate=SAMPLE_RATE),
        bundle.encode([text]),
    )
    previous = torch.tensor([[head.predictor.blank_id, *targets[0]]])
    theirs = peer(**inputs, decoder_input_ids=previous).logits
    inputs["input_features"] = inputs["input_features"].double()
    exact = peer.double()(**inputs, decoder_input_ids=previous).logits
    hidden, frames = model(*bundle.recogniser().features_of([waveform]))
    predicted = head.predictor.along(torch.tensor(targets))
    ours = head.join(head.to_joiner(hidden)[:, :, None], predicted[:, None])
    errors = (
        (logits[0, : frames[0]] - exact[0, : frames[0]]).abs().max() for logits in (theirs, ours)
    )
    what = f"Largest error in logits of up to {exact.abs().max():.0f}"
    yield what, "transformers in float32", f"{next(errors):.1e}", f"{next(errors):.1e}", ""


def rows() -> Iterator[Row]:
    return random_case().rows("random weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a test set, in any format")
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--rounds", type=int, default=1, help="of transcription")
    options = parser.parse_args()
    if not TUNING.keys() <= os.environ.keys():  # the trainer's allocator settings, for the peer too
        os.execve(sys.executable, sys.orig_argv, TUNING | dict(os.environ))
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as folder:
        utterances = read_whole(options.source, PrepareSettings(), (), Path(folder)).utterances
        waveforms = [input_of(utterance, SAMPLE_RATE) for utterance in utterances]
    bundle, texts = Bundle.load(options.model), [utterance.text for utterance in utterances]
    print("| What | Peer | Peer's figure | Stapes | Ratio |\n|---|---|---|---|---|")
    for table in (
        logit_rows(bundle, waveforms[0], texts[0]),
        trained_case(bundle, waveforms, texts).rows("published model"),
        transcription_rows(bundle, waveforms, texts, options.rounds),
    ):
        for row in table:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
