"""The pruned RNN-T loss of k2 and icefall (Kuang et al., 2022).

A simple joiner, which only adds two sets of logits, is cheap enough for the whole lattice. Its
alignments pick a narrow band of cells, and the real joiner runs on those alone. The band's width is
icefall's prune range. A model's CTC head can pick the band instead.

Shapes: B utterances, T frames, U labels, J joiner width, V vocabulary size.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.joiner import Joiner
from stapes.losses.lattice import Alignments
from stapes.losses.lattice_torch import IMPOSSIBLE
from stapes.losses.transducer import Lattices, lattice_log_probs


class PrunedLosses(NamedTuple):
    """Each utterance's negative log-likelihoods. Training minimises a weighted sum of both."""

    simple: Tensor  # (B,) by the simple joiner, over all alignments
    pruned: Tensor  # (B,) by the real joiner, over the alignments within the band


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
    *,
    blank_id: int = 0,
) -> PrunedLosses:
    """The pruned transducer (RNN-T) loss, and the simple loss that chooses its band.

    Args:
        joiner: The last layer of the real joiner.
        encoded: The encoder's output, projected to (B, T, J).
        predicted: The predictor's output before and after each label, (B, U + 1, J).
        acoustic_logits: The encoder's part of the simple joiner (k2's `am`), (B, T, V).
        language_logits: The predictor's part of it (k2's `lm`), (B, U + 1, V).
        lattices: The targets, and the lengths.
        band: The prune range: how many cells of each row the real joiner runs on.
        language_smoothing: The weight of `language_logits` alone in the simple loss (icefall's
            `lm_scale`).
        acoustic_smoothing: The weight of `acoustic_logits` alone in it (icefall's `am_scale`).
        blank_id: The blank's id, which no target may equal.

    Returns:
        The `simple` and the `pruned` loss of each utterance, each (B,).
    """
    joiner.check_blank(blank_id)
    simple = simple_alignments(
        acoustic_logits, language_logits, lattices, language_smoothing, acoustic_smoothing, blank_id
    )
    pruned = _loss_near(simple, joiner, encoded, predicted, lattices, band, blank_id)
    return PrunedLosses(simple.loss, pruned)


def ctc_guided_loss(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    ctc_log_probs: Tensor,
    lattices: Lattices,
    band: int = 5,
    *,
    blank_id: int = 0,
) -> Tensor:
    """The monotonic transducer's loss (B,), over the alignments near those of a CTC head.

    The two heads then learn one alignment together. With a simple joiner's alignments to serve as
    well, a small encoder on long utterances can take many epochs to find any.

    Args:
        joiner: The joiner's last layer.
        encoded: The encoder's output, projected to (B, T, J).
        predicted: The predictor's output before and after each label, (B, U + 1, J).
        ctc_log_probs: The CTC head's output, (B, T, V). No gradient reaches it.
        lattices: The targets and the lengths, which must be monotonic.
        band: The prune range: how many cells of each row the joiner runs on.
        blank_id: The blank's id, which no target may equal.
    """
    if not lattices.monotonic:
        raise ValueError("CTC's alignments are those of a monotonic transducer")
    joiner.check_blank(blank_id)
    blank, label = _blank_and_labels(ctc_log_probs.detach(), lattices, blank_id)
    # Where CTC repeats the previous label, the transducer emits a blank.
    stay = torch.logaddexp(blank, F.pad(label[:, :, :-1], (1, 0), value=IMPOSSIBLE))
    guide = _sum_by_frame(stay, label, lattices)
    return _loss_near(guide, joiner, encoded, predicted, lattices, band, blank_id)


def _loss_near(
    guide: Alignments,
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    lattices: Lattices,
    band: int,
    blank_id: int,
) -> Tensor:
    """The joiner's loss (B,) over the alignments in the band that holds most of the guide's."""
    allowed = choose_band(guide, lattices, band)
    count = lattices.count_real(_most_labels(lattices, band).minimum(lattices.target_counts) + 1)
    steps = lattice_log_probs(joiner, encoded, predicted, lattices, allowed, blank_id, count=count)
    return lattices.sum(*steps.unbind(-1)).loss


def simple_alignments(
    acoustic: Tensor,
    language: Tensor,
    lattices: Lattices,
    language_smoothing: float,
    acoustic_smoothing: float,
    blank_id: int,
) -> Alignments:
    """Sum over the alignments of the simple joiner, softmax(acoustic[t] + language[u]).

    Its log-probabilities are interpolated with those of the language logits alone, and with those
    of the acoustic logits under a unigram prior. The arguments are `pruned_transducer_loss`'s.
    """
    precise = torch.promote_types(acoustic.dtype, torch.float32)
    with torch.autocast(acoustic.device.type, enabled=False):
        acoustic, language = acoustic.to(precise), language.to(precise).log_softmax(-1)
        acoustic = acoustic - acoustic.detach().amax(-1, keepdim=True)
        # The softmax's denominator for every (t, u) is one matrix product.
        sums = acoustic.exp() @ language.exp().mT
        normaliser = sums.clamp_min(torch.finfo(precise).tiny).log()

        joint_share = 1 - language_smoothing - acoustic_smoothing
        by_frame = _blank_and_labels(acoustic, lattices, blank_id)
        labels = lattices.next_labels[:, :, None]
        by_column = language[:, None, :, blank_id], language.gather(2, labels).mT
        steps = [
            joint_share * (am - normaliser) + (joint_share + language_smoothing) * lm
            for am, lm in zip(by_frame, by_column, strict=True)
        ]
        if acoustic_smoothing:
            with_prior = (acoustic + _unigram(language, lattices)).log_softmax(-1)
            alone = _blank_and_labels(with_prior, lattices, blank_id)
            steps = [
                step + acoustic_smoothing * part for step, part in zip(steps, alone, strict=True)
            ]

    return _sum_by_frame(steps[0], steps[1], lattices)


def _sum_by_frame(blank: Tensor, label: Tensor, lattices: Lattices) -> Alignments:
    """Sum over alignments, given log-probabilities (B, T, U + 1) by frame and not by row."""
    index = lattices.frames.clamp_max(blank.size(1) - 1).expand(len(blank), -1, -1)
    return lattices.sum(blank.gather(1, index), label.gather(1, index))


def _blank_and_labels(by_frame: Tensor, lattices: Lattices, blank_id: int) -> tuple[Tensor, Tensor]:
    """Gather from (B, T, V) the blank's entries (B, T, 1) and the next labels' (B, T, U + 1)."""
    tokens = F.pad(lattices.next_labels, (1, 0), value=blank_id)[:, None]
    picked = by_frame.gather(2, tokens.expand(-1, by_frame.size(1), -1))
    return picked[:, :, :1], picked[:, :, 1:]


def _unigram(language: Tensor, lattices: Lattices) -> Tensor:
    """The log of each utterance's mean predicted distribution, up to a constant, as (B, 1, V)."""
    padding = lattices.columns > lattices.sizes.labels[:, None]
    return language.masked_fill(padding[:, :, None], -torch.inf).logsumexp(1, keepdim=True)


def _most_labels(lattices: Lattices, band: int) -> Tensor:
    """For each lattice (B,), the most labels that an alignment within the band emits in one row."""
    return ((lattices.target_counts + lattices.rows - 1) // lattices.rows).clamp_min(band - 1)


def choose_band(simple: Alignments, lattices: Lattices, band: int) -> Tensor:
    """Choose the pruning bounds: in each row, the `band` columns that hold the most occupancy.

    The band always contains a whole alignment, so an utterance with too many labels for its frames
    gets a wider one.

    Returns:
        A mask (B, rows, U + 1), true for the cells in the band.
    """
    device = simple.loss.device
    rows, labels = lattices.sizes.rows[:, None], lattices.sizes.labels[:, None]
    stride = _most_labels(lattices, band).to(device, non_blocking=True)[:, None]
    row = torch.arange(len(lattices.frames), device=device)
    columns = lattices.columns

    # The score of a starting column is the occupancy that leaves the row within the band, minus
    # the occupancy that entered the band from its left.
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
