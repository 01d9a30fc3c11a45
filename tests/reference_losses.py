"""Transducer losses by brute force, with every alignment listed, and torch's CTC. In float64."""

import itertools
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from stapes.losses.joiner import Joiner
from stapes.losses.transducer import Lattices


def enumerate_loss(scores, labels, monotonic, allowed=None, blank_id=0):
    """`scores` is (T, U + 1, V), and `allowed` is a mask over (row, u)."""
    frames, count = len(scores), len(labels)
    steps = frames if monotonic else frames + count
    paths = []
    for emitting in itertools.combinations(range(steps if monotonic else steps - 1), count):
        t = u = 0
        total, inside = scores.new_zeros(()), True
        for step in range(steps):
            inside &= allowed is None or bool(allowed[t - u * monotonic, u])
            emits = step in emitting
            total = total + scores[t, u, labels[u] if emits else blank_id]
            t, u = t + (monotonic or not emits), u + emits
        if inside:
            paths.append(total)
    return -torch.stack(paths).logsumexp(0)


@dataclass
class Problem:
    sizes: list  # (T, U) for each utterance
    monotonic: bool = False
    activation: str = "relu"
    dtype: torch.dtype = torch.float64
    width: int = 5
    vocabulary: int = 4
    device: str = "cpu"
    blank_id: int = 0

    def __post_init__(self):
        generator = torch.Generator().manual_seed(sum(map(sum, self.sizes)))
        frames, counts = map(torch.tensor, zip(*self.sizes, strict=True))
        batch, rows, columns = len(frames), int(frames.max()), int(counts.max()) + 1
        shapes = {
            "encoded": (batch, rows, self.width),
            "predicted": (batch, columns, self.width),
            "weight": (self.vocabulary, self.width),
            "bias": (self.vocabulary,),
            "acoustic": (batch, rows, self.vocabulary),
            "language": (batch, columns, self.vocabulary),
        }
        for name, shape in shapes.items():
            values = torch.randn(shape, generator=generator) / (
                self.width**0.5 if name == "weight" else 1
            )
            setattr(self, name, values.to(self.device, self.dtype).requires_grad_())
        self.inputs = [getattr(self, name) for name in shapes]
        targets = torch.randint(1, self.vocabulary, (batch, columns - 1), generator=generator)
        targets -= (targets <= self.blank_id).long()  # any id but the blank's
        targets[torch.arange(columns - 1) >= counts[:, None]] = -1  # padding may be anything
        self.lattices = Lattices(targets.to(self.device), frames, counts, self.monotonic)

    def joiner(self, **options):
        return Joiner(self.weight, self.bias, self.activation, **options)

    def logits(self):
        hidden = self.encoded.double()[:, :, None] + self.predicted.double()[:, None]
        return getattr(hidden, self.activation)() @ self.weight.double().T + self.bias.double()

    def brute_force(self, scores=None, allowed=None):
        scores = self.logits().log_softmax(-1) if scores is None else scores
        losses = [
            enumerate_loss(
                scores[b, :frames],
                self.lattices.targets[b, :count],
                self.monotonic,
                None if allowed is None else allowed[b],
                self.blank_id,
            )
            for b, (frames, count) in enumerate(self.sizes)
        ]
        return torch.stack(losses)

    def assert_same(self, found, expected, tolerance):
        """In value, and in the gradient of an unevenly weighted sum."""
        weights = torch.linspace(0.5, 2, len(found), device=found.device)
        gradients = [
            torch.autograd.grad(
                (losses * weights).sum(), self.inputs, retain_graph=True, materialize_grads=True
            )
            for losses in (found, expected)
        ]
        for ours, theirs in zip((found, *gradients[0]), (expected, *gradients[1]), strict=True):
            assert (ours - theirs).norm() <= tolerance * max(theirs.norm(), 1)


def ctc_problem(sizes, vocabulary, blank_id):
    """Logits, and the other arguments of `ctc_loss`, for utterances of these frames and tokens."""
    generator = torch.Generator().manual_seed(0)
    frames, counts = map(torch.tensor, zip(*sizes, strict=True))
    logits = 3 * torch.randn(len(sizes), frames.max(), vocabulary, generator=generator)
    targets = torch.randint(1, vocabulary, (len(sizes), counts.max()), generator=generator)
    return logits.requires_grad_(), frames, targets - (targets <= blank_id).long(), counts, blank_id


def assert_like_torchs_ctc(losses, gradient, problem):
    """`gradient` is for the logits, with the weights 1, 2, 3 and so on for the losses."""
    logits, frames, targets, counts, blank_id = problem
    by_frame = logits.double().log_softmax(2).transpose(0, 1)
    expected = F.ctc_loss(by_frame, targets, frames, counts, blank_id, "none", zero_infinity=True)
    [wanted] = torch.autograd.grad(expected, logits, torch.arange(len(frames)) + 1.0)
    torch.testing.assert_close(losses.cpu(), expected.float())
    torch.testing.assert_close(gradient.cpu(), wanted, atol=1e-4, rtol=1e-4)
