"""The transducer losses, joiner included, forward and backward, in float32."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchaudio.functional import rnnt_loss

from benchmarks.measuring import Row, extra_megabytes, race, time_row
from benchmarks.trained import JOINER, VOCABULARY, encoded_speech, loss_shape
from stapes.losses.joiner import Joiner
from stapes.losses.matmul import linear
from stapes.losses.pruned import pruned_transducer_loss
from stapes.losses.transducer import Lattices, transducer_loss

PEER = "joiner + torchaudio's `rnnt_loss`"


@dataclass
class Case:
    encoded: Tensor
    predicted: Tensor
    output: nn.Linear
    targets: Tensor
    frames: Tensor
    counts: Tensor

    def __post_init__(self) -> None:
        self.simple = nn.ModuleList(nn.Linear(JOINER, VOCABULARY) for _ in range(2))
        self.inputs = [self.encoded.requires_grad_(), self.predicted.requires_grad_()]
        self.inputs += self.output.parameters()

    def peer(self, apply: Callable = nn.functional.linear) -> tuple[Tensor, ...]:
        hidden = (self.encoded[:, :, None] + self.predicted[:, None]).relu_()
        logits = apply(hidden, self.output.weight, self.output.bias)
        integers = (x.to(logits.device).int() for x in (self.targets, self.frames, self.counts))
        return torch.autograd.grad(rnnt_loss(logits, *integers, 0, reduction="sum"), self.inputs)

    def exact(self) -> tuple[Tensor, ...]:
        losses = transducer_loss(self._joiner(), self.encoded, self.predicted, self._lattices())
        return torch.autograd.grad(losses.sum(), self.inputs)

    def peer_on_onednn(self) -> tuple[Tensor, ...]:
        return self.peer(linear)

    def pruned(self) -> tuple[Tensor, ...]:
        sides = self.encoded, self.predicted
        logits = (
            linear(x, head.weight, head.bias) for x, head in zip(sides, self.simple, strict=True)
        )
        simple, pruned = pruned_transducer_loss(self._joiner(), *sides, *logits, self._lattices())
        weights = [*self.inputs, *self.simple.parameters()]
        return torch.autograd.grad((0.5 * simple + pruned).sum(), weights)

    def _joiner(self) -> Joiner:
        return Joiner(self.output.weight, self.output.bias)

    def _lattices(self) -> Lattices:
        return Lattices(self.targets, self.frames, self.counts)


def random_case(batch: int = 8) -> Case:
    torch.manual_seed(0)
    frames, counts = loss_shape(batch)
    encoded, predicted = (torch.randn(batch, n, JOINER) for n in (frames.max(), counts.max() + 1))
    targets = torch.randint(1, VOCABULARY, (batch, counts.max()))
    return Case(encoded, predicted, nn.Linear(JOINER, VOCABULARY), targets, frames, counts)


def trained_case() -> Case:
    frames, counts = loss_shape(8)
    model, hidden, targets = encoded_speech(frames, counts)
    sides = model.to_joiner(hidden).detach(), model.predictor.along(targets).detach()
    return Case(*sides, model.output, targets, frames, counts)


def rows() -> Iterator[Row]:
    random, trained, tenfold = random_case(), trained_case(), random_case(80)
    for ours, theirs in zip(trained.exact(), trained.peer(), strict=True):
        assert (ours - theirs).norm() < 1e-2 * theirs.norm()

    for case, label, names in (
        (random, "random weights", ("exact", "pruned")),
        (trained, "trained model", ("exact",)),
    ):
        seconds = race(
            {name: getattr(case, name) for name in ("peer", "peer_on_onednn", *names)}, rounds=2
        )
        for name in names:
            yield time_row(f"{name.title()} loss, {label}", PEER, seconds["peer"], seconds[name])
            peer = "the same, given our matrix product"
            yield time_row("", peer, seconds["peer_on_onednn"], seconds[name])

    theirs = extra_megabytes(random.peer)
    for name in ("exact", "pruned"):
        small, large = getattr(random, name), getattr(tenfold, name)
        ours = extra_megabytes(small)
        figures = f"{theirs:.0f} MB", f"{ours:.0f} MB", f"1/{theirs / ours:.0f}"
        yield f"{name.title()} loss, extra memory", PEER, *figures
        times, most = race({"small": small, "large": large}, rounds=1), extra_megabytes(large)
        yield (
            f"{name.title()} loss, B=80",
            "itself at B=8",
            f"{1e3 * times['small']:.0f} ms, {ours:.0f} MB",
            f"{1e3 * times['large']:.0f} ms, {most:.0f} MB",
            f"{times['large'] / times['small']:.1f}× the time, {most / ours:.1f}× the memory",
        )
