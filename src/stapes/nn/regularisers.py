"""Zipformer's regularisers (Yao et al., 2024). They act in training only, and have no state.

Some leave their input as it is, and add to its gradient instead: a push that is a small share of
the gradient's own size, whatever the loss and its scale. None waits for a GPU.

Shapes: B utterances, N frames of all utterances, C channels, G groups of E channels.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx, once_differentiable

SETTLED = 20_000  # the step at which the last of the published schedules ends
TINY = 1e-20

# A piecewise-linear schedule: its corners, each a step and a value. It is constant beyond them.
Corners = Sequence[tuple[float, float]]


@dataclass
class Clock:
    """The position in the schedules, which all of an encoder's regularisers share.

    Attributes:
        enabled: Those of `whitener`, `balancer` and `skipping` that act.
        step: In the paper's steps, of 600 seconds of speech. Trained weights stay at the end.
    """

    enabled: Collection[str]
    step: float = SETTLED

    def value(self, corners: Corners) -> float:
        """A schedule's value now."""
        steps, values = zip(*corners, strict=True)
        return float(np.interp(self.step, steps, values))


class Regulariser(nn.Module):
    """A layer that passes its input on unchanged, except in training."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.clock = clock

    def __prepare_scriptable__(self) -> nn.Module:
        return nn.Identity()  # an exported model only infers


class SharedDropout(Regulariser):
    """Dropout of whole channels of an utterance. It falls from three times `probability`."""

    def __init__(self, clock: Clock, probability: float) -> None:
        super().__init__(clock)
        self.probability = probability

    def forward(self, hidden: Tensor) -> Tensor:
        if not (self.training and self.probability):
            return hidden
        probability = self.probability * self.clock.value(((0, 3), (SETTLED, 1)))
        is_kept = torch.rand(hidden.size(0), 1, hidden.size(2), device=hidden.device) > probability
        return hidden * (is_kept / (1 - probability)).to(hidden.dtype)


class Skip(Regulariser):
    """Zeroes a residual branch (B, T, C) for some utterances, without scaling up the others."""

    def __init__(
        self, clock: Clock, schedule: Corners = ((0, 0.2), (4000, 0.05), (16_000, 0))
    ) -> None:
        super().__init__(clock)
        self.schedule = schedule

    def forward(self, branch: Tensor) -> Tensor:
        is_on = self.training and "skipping" in self.clock.enabled
        if not (is_on and (probability := self.clock.value(self.schedule))):
            return branch
        is_kept = torch.rand(branch.size(0), 1, 1, device=branch.device) > probability
        return branch * is_kept.to(branch.dtype)


class GradientRegulariser(Regulariser):
    """On some training passes, replaces the gradient of its input with `adjusted`."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and inputs.requires_grad and float(torch.rand(())) < self.probability():
            return _Adjust.apply(inputs, self.adjusted)
        return inputs

    def probability(self) -> float:
        """The share of the passes on which it acts now."""
        raise NotImplementedError

    def adjusted(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        """The gradient to pass on. Both arguments are in float32."""
        raise NotImplementedError


class _Context(FunctionCtx):
    adjusted: Callable[[Tensor, Tensor], Tensor]
    saved_tensors: tuple[Tensor]


class _Adjust(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, inputs: Tensor, adjusted: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.adjusted = adjusted
        return inputs.view_as(inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor, None]:
        [inputs] = ctx.saved_tensors
        return ctx.adjusted(inputs.float(), gradient.float()).to(gradient.dtype), None


class ScaleGradient(GradientRegulariser):
    """Multiplies the gradient by a constant."""

    def __init__(self, clock: Clock, factor: float) -> None:
        super().__init__(clock)
        self.factor = factor

    def probability(self) -> float:
        return 1

    def adjusted(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        return gradient * self.factor


class SoftLimit(GradientRegulariser):
    """Keeps a parameter near a range, by negating a gradient that would push it further out."""

    def __init__(self, clock: Clock, lowest: Corners, highest: float) -> None:
        super().__init__(clock)
        self.lowest, self.highest = lowest, highest

    def probability(self) -> float:
        return 0.6

    def adjusted(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        excess = inputs - inputs.clamp(self.clock.value(self.lowest), self.highest)
        return torch.where(excess * gradient < 0, -gradient, gradient)


class Whitener(GradientRegulariser):
    """Keeps the channels from collapsing into a few directions.

    Its measure of the covariance C is `width × tr(C²) / tr(C)²`: 1 for white channels, and the
    width for identical ones. Above a limit, the measure's gradient is added, at 1% of the norm.

    Args:
        clock: The position in the schedules.
        limits: The limit at first, and once the schedules have ended.
        groups: Only the covariance within each of this many groups counts, such as a head's.
    """

    def __init__(self, clock: Clock, limits: tuple[float, float], groups: int = 1) -> None:
        super().__init__(clock)
        self.limit, self.groups = ((0, limits[0]), (SETTLED, limits[1])), groups

    def probability(self) -> float:
        return 0.25 if "whitener" in self.clock.enabled else 0

    def adjusted(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        frames = inputs.flatten(0, -2).unflatten(1, (self.groups, -1)).transpose(0, 1)  # (G, N, E)
        centred = frames - frames.mean(1, keepdim=True)
        centred = centred / centred.norm().clamp_min(TINY)  # so that tr(C) is 1
        covariance = centred.mT @ centred
        trace_of_square = covariance.square().sum()
        push = (centred @ covariance - centred * trace_of_square).transpose(0, 1)
        is_over = inputs.size(-1) * trace_of_square > self.clock.value(self.limit)
        scale = is_over * 0.01 * gradient.norm() / push.norm().clamp_min(TINY)
        return gradient + (push * scale).reshape(gradient.shape)


class Balancer(GradientRegulariser):
    """Keeps each channel's mean and size within bounds, so that none dies or saturates.

    The bounds are turned into those on the mean and the RMS that a normal distribution would have.

    Args:
        clock: The position in the schedules.
        positive: The least and the greatest share of a channel's values that may be positive.
        magnitude: The bounds on its mean absolute value.
    """

    def __init__(
        self, clock: Clock, positive: tuple[float, float], magnitude: tuple[float, float]
    ) -> None:
        super().__init__(clock)
        self.standard_mean = [
            0.814 * math.atanh(2 * share - 1) if share < 1 else math.inf for share in positive
        ]
        self.rms = [1.253 * bound for bound in magnitude]

    def probability(self) -> float:
        is_on = "balancer" in self.clock.enabled
        return self.clock.value(((0, 0.5), (8000, 0.125))) if is_on else 0

    def adjusted(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        frames = inputs.flatten(0, -2)
        mean, mean_square = frames.mean(0), frames.square().mean(0).clamp_min(TINY)  # (C,)
        variance = (mean_square - mean.square()).maximum(1e-6 * mean_square)
        deviation, rms = variance.sqrt(), mean_square.sqrt()
        standard_mean = mean / deviation
        mean_side = (standard_mean - standard_mean.clamp(*self.standard_mean)).sign()
        rms_side = (rms - rms.clamp(*self.rms)).sign()
        # The penalty is the distance of mean / deviation from its bounds, plus that of log RMS. Up
        # to a factor, its gradient is `level + slope × (x - mean) / deviation`.
        level = mean_side + rms_side * mean * deviation / mean_square
        slope = rms_side * variance / mean_square - mean_side * standard_mean
        scale = 0.04 / level.hypot(slope).clamp_min(TINY)
        offset, factor = (level - slope * standard_mean) * scale, slope / deviation * scale
        return gradient.addcmul(gradient.abs(), offset.addcmul(inputs, factor))
