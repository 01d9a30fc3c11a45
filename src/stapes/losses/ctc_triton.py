"""The CTC loss for GPUs, as a Triton kernel.

torch's own makes the host wait for the device several times, and its gradient is not deterministic.
Here a batch takes one launch, with one program for each utterance and one lane for each state.

Shapes: B utterances, T frames, U tokens, S = 2U + 1 states (the tokens, with blanks around them), V
vocabulary size.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import FunctionCtx

from stapes.losses.lattice_triton import IMPOSSIBLE


def ctc_losses(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank_id: int
) -> Tensor:
    """Each utterance's loss (B,), or 0 if it has too few frames. See `ctc_loss` for the rest."""
    lengths, target_lengths = (
        counts.to(log_probs.device, torch.int64, non_blocking=True).contiguous()
        for counts in (lengths, target_lengths)
    )
    is_token = torch.arange(targets.size(1), device=targets.device) < target_lengths[:, None]
    tokens = lengths.new_full((len(targets), 2 * targets.size(1) + 1), blank_id)  # (B, S)
    tokens[:, 1::2] = targets.where(is_token, blank_id)
    return _Ctc.apply(log_probs.contiguous(), tokens, lengths, target_lengths)


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor]  # the occupancies (B, T, S), and each state's token
    vocabulary: int


class _Ctc(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, log_probs: Tensor, tokens: Tensor, lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        (batch, frames, ctx.vocabulary), states = log_probs.shape, tokens.size(1)
        occupancies = log_probs.new_zeros(batch, frames, states)
        alpha = torch.empty_like(occupancies, dtype=torch.float64)
        losses = log_probs.new_empty(batch)
        block = max(triton.next_power_of_2(states), 32)
        with torch.cuda.device_of(log_probs):
            ctc_kernel[(batch,)](
                *(log_probs, tokens, lengths, target_lengths, alpha, losses, occupancies),
                *(frames, states, ctx.vocabulary),
                BLOCK=block,
                num_warps=min(block // 32, 16),
            )
        ctx.save_for_backward(occupancies, tokens)
        return losses

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        occupancies, tokens = ctx.saved_tensors
        by_state = occupancies * -gradient[:, None, None]
        by_token = by_state.new_zeros(*by_state.shape[:2], ctx.vocabulary)
        by_token.scatter_add_(2, tokens[:, None].expand_as(by_state), by_state)
        return by_token, None, None, None


@triton.jit
def _with_neighbours(values, lane, direction, may_step, may_skip):  # type: ignore[no-untyped-def]
    """The log-sum-exp of each lane, and of the next one and the next but one in a direction."""
    near = tl.gather(values, tl.where(may_step, lane + direction, lane), 0)
    far = tl.gather(values, tl.where(may_skip, lane + 2 * direction, lane), 0)
    near, far = tl.where(may_step, near, IMPOSSIBLE), tl.where(may_skip, far, IMPOSSIBLE)
    # The values reach thousands, and need float64. Their differences do not, and it is slow.
    largest = tl.maximum(values, tl.maximum(near, far))
    total = tl.exp((values - largest).to(tl.float32)) + tl.exp((near - largest).to(tl.float32))
    return largest + tl.log(total + tl.exp((far - largest).to(tl.float32)))


@triton.jit
def _emissions(pointers, mask):  # type: ignore[no-untyped-def]
    """Load log-probabilities, with a finite value in place of -inf."""
    loaded = tl.load(pointers, mask, IMPOSSIBLE)
    return tl.where(loaded < IMPOSSIBLE, IMPOSSIBLE, loaded)


@triton.jit(do_not_specialize=["frames", "states", "vocabulary"])
def ctc_kernel(  # type: ignore[no-untyped-def]
    log_probs,  # (B, frames, vocabulary)
    tokens,  # (B, states)
    lengths,  # (B,), like target_lengths and losses
    target_lengths,
    alpha,  # (B, frames, states), like occupancies
    losses,
    occupancies,
    frames,
    states,
    vocabulary,
    BLOCK: tl.constexpr,
) -> None:
    utterance = tl.program_id(0).to(tl.int64)
    length = tl.load(lengths + utterance)
    last = 2 * tl.load(target_lengths + utterance)
    lane = tl.arange(0, BLOCK)
    inside = lane <= last
    own_tokens = tokens + utterance * states + lane
    token = tl.load(own_tokens, inside, 0)
    # An alignment may skip the blank between two different tokens.
    skips_to = inside & (lane > 1) & (token != tl.load(own_tokens - 2, inside & (lane > 1), 0))
    skips_from = (lane + 2 <= last) & (token != tl.load(own_tokens + 2, lane + 2 <= last, 0))
    emitted = log_probs + utterance * frames * vocabulary + token
    cells = utterance * frames * states + lane

    # Both passes load a frame's values one step early, so that the arithmetic hides the latency.
    arriving = tl.where(inside & (lane < 2), 0.0, IMPOSSIBLE).to(tl.float64)
    upcoming = _emissions(emitted, inside & (length > 0))
    frame = tl.full((), 0, tl.int64)
    while frame < length:
        reached = arriving + upcoming
        upcoming = _emissions(emitted + (frame + 1) * vocabulary, inside & (frame + 1 < length))
        tl.store(alpha + cells + frame * states, reached, inside)
        arriving = _with_neighbours(reached, lane, -1, inside & (lane > 0), skips_to)
        frame += 1
    tl.debug_barrier()  # below, a lane may read what another thread stored

    # What would arrive at the last blank after the last frame is all the whole alignments.
    likelihood = tl.sum(tl.where(lane == last, arriving, 0.0))
    is_impossible = likelihood < IMPOSSIBLE / 2
    tl.store(losses + utterance, tl.where(is_impossible, 0.0, -likelihood))

    leaving = tl.where(inside & (lane >= last - 1), 0.0, IMPOSSIBLE).to(tl.float64)
    frame = tl.where(is_impossible, -1, length - 1)
    upcoming = _emissions(emitted + frame * vocabulary, inside & (frame >= 0))
    reached = tl.load(alpha + cells + frame * states, inside & (frame >= 0), IMPOSSIBLE)
    while frame >= 0:
        share, onwards = (reached + leaving - likelihood).to(tl.float32), leaving + upcoming
        upcoming = _emissions(emitted + (frame - 1) * vocabulary, inside & (frame > 0))
        reached = tl.load(alpha + cells + (frame - 1) * states, inside & (frame > 0), IMPOSSIBLE)
        tl.store(occupancies + cells + frame * states, tl.exp(share), inside)
        leaving = _with_neighbours(onwards, lane, 1, lane < last, skips_from)
        frame -= 1
