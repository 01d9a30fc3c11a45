"""The pruned transducer loss (Kuang et al., 2022).

A simple joiner, which only adds two sets of logits, is cheap enough for the whole lattice. Its
alignments pick a narrow band of cells, and the real joiner runs on those alone.

Shapes: B utterances, T frames, U labels, V vocabulary size.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.joiner import BLANK, Joiner
from stapes.losses.lattice import Alignments
from stapes.losses.transducer import Lattices, transducer_loss


class PrunedLosses(NamedTuple):
    simple: Tensor  # (B,)
    pruned: Tensor  # (B,)


def pruned_transducer_loss(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    acoustic_logits: Tensor,
    language_logits: Tensor,
    lattices: Lattices,
    band: int = 5,
    language_smoothing: float = 0.25,
    acoustic_smoothing: float = 0.0,
) -> PrunedLosses:
    """Both losses. `acoustic_logits` is (B, T, V) and `language_logits` is (B, U + 1, V)."""
    simple = simple_alignments(
        acoustic_logits, language_logits, lattices, language_smoothing, acoustic_smoothing
    )
    allowed = choose_band(simple, lattices, band)
    return PrunedLosses(simple.loss, transducer_loss(joiner, encoded, predicted, lattices, allowed))


def simple_alignments(
    acoustic: Tensor,
    language: Tensor,
    lattices: Lattices,
    language_smoothing: float,
    acoustic_smoothing: float,
) -> Alignments:
    """The lattice of softmax(acoustic[t] + language[u]), mixed in the log domain with the
    language logits alone, and with the acoustic logits under a unigram prior."""
    precise = torch.promote_types(acoustic.dtype, torch.float32)
    with torch.autocast(acoustic.device.type, enabled=False):
        acoustic, language = acoustic.to(precise), language.to(precise).log_softmax(-1)
        acoustic = acoustic - acoustic.detach().amax(-1, keepdim=True)
        # The softmax's denominator for every (t, u) is one matrix product.
        sums = acoustic.exp() @ language.exp().mT
        normaliser = sums.clamp_min(torch.finfo(precise).tiny).log()

        joint_share = 1 - language_smoothing - acoustic_smoothing
        by_frame = _pick(acoustic, lattices)
        labels = lattices.next_labels[:, :, None]
        by_column = language[:, None, :, BLANK], language.gather(2, labels).mT
        steps = [
            joint_share * (heard - normaliser) + (joint_share + language_smoothing) * expected
            for heard, expected in zip(by_frame, by_column, strict=True)
        ]
        if acoustic_smoothing:
            alone = _pick((acoustic + _unigram(language, lattices)).log_softmax(-1), lattices)
            steps = [
                step + acoustic_smoothing * part for step, part in zip(steps, alone, strict=True)
            ]

    index = lattices.frames.clamp_max(acoustic.size(1) - 1).expand(len(acoustic), -1, -1)
    blank, label = (step.gather(1, index) for step in steps)
    return lattices.sum(blank, label)


def _pick(by_frame: Tensor, lattices: Lattices) -> tuple[Tensor, Tensor]:
    """From (B, T, V), the blank's entries (B, T, 1) and the next labels' (B, T, U + 1)."""
    tokens = F.pad(lattices.next_labels, (1, 0), value=BLANK)[:, None]
    picked = by_frame.gather(2, tokens.expand(-1, by_frame.size(1), -1))
    return picked[:, :, :1], picked[:, :, 1:]


def _unigram(language: Tensor, lattices: Lattices) -> Tensor:
    """(B, 1, V) the log of an utterance's mean predicted distribution, up to a constant."""
    padding = lattices.columns > lattices.target_counts.to(language.device)[:, None]
    return language.masked_fill(padding[:, :, None], -torch.inf).logsumexp(1, keepdim=True)


def choose_band(simple: Alignments, lattices: Lattices, band: int) -> Tensor:
    """A mask (B, rows, U + 1) with `band` columns a row, through which an alignment exists.

    An utterance with too many labels for such a band gets a wider one.
    """
    device = simple.loss.device
    rows, labels = (
        n.to(device, non_blocking=True)[:, None] for n in (lattices.rows, lattices.target_counts)
    )
    stride = ((labels + rows - 1) // rows).clamp_min(band - 1)  # most labels in one row
    row = torch.arange(len(lattices.frames), device=device)
    columns = lattices.columns

    # A start keeps the alignments that leave the row within the band, less those that entered
    # the band from its left.
    left_before = F.pad(simple.blank_occupancy.cumsum(2), (1, 0))
    ends = (columns + stride + 1).clamp_max(len(columns))[:, None].expand(-1, len(row), -1)
    entered = F.pad(simple.label_occupancy, (1, -1))
    starts = (left_before.gather(2, ends) - left_before[:, :, :-1] - entered).argmax(2)

    # The band must hold the first and last cells, never move back, and overlap from row to row.
    last = (labels - stride).clamp_min(0)
    starts = starts.maximum(last - (rows - 1 - row) * stride).minimum(last).minimum(row * stride)
    starts = starts.cummax(1).values
    starts = (starts - row * stride).flip(1).cummax(1).values.flip(1) + row * stride
    return (columns >= starts[:, :, None]) & (columns <= (starts + stride)[:, :, None])
