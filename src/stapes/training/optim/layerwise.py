"""Optimizers that scale each tensor's update by a norm. Neither waits for the device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class _Layerwise(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[Any], betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})
        self.betas, self.eps = betas, eps

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                gradients = [weight.grad for weight in weights]
                updates = self._updates(weights, gradients, group["weight_decay"])
                torch._foreach_add_(weights, updates, alpha=-group["lr"])

    def _updates(self, weights: list[Tensor], gradients: list[Tensor], decay: float) -> Any:
        raise NotImplementedError

    def _moments(self, weights: list[Tensor], name: str, scalar: bool = False) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = weight.new_zeros(() if scalar else weight.shape)
        return [self.state[weight][name] for weight in weights]


class NovoGrad(_Layerwise):
    """Ginsburg et al., 2019: Adam with one second moment for each tensor."""

    def __init__(
        self, groups: Iterable[Any], betas: tuple[float, float], eps: float, averaging: bool
    ) -> None:
        super().__init__(groups, betas, eps)
        self.averaging = averaging

    def _updates(self, weights: list[Tensor], gradients: list[Tensor], decay: float) -> Any:
        firsts, seconds = self._moments(weights, "first"), self._moments(weights, "second", True)
        before, squares = torch.stack(seconds), _norms(gradients).square()
        after = torch.where(before == 0, squares, before.lerp(squares, 1 - self.betas[1]))
        torch._foreach_copy_(seconds, after.unbind())
        scaled = torch._foreach_div(gradients, (after.sqrt() + self.eps).unbind())
        torch._foreach_add_(scaled, weights, alpha=decay)
        torch._foreach_mul_(firsts, self.betas[0])
        torch._foreach_add_(firsts, scaled, alpha=1 - self.betas[0] if self.averaging else 1)
        return firsts


class Lamb(_Layerwise):
    """You et al., 2020: Adam's update, scaled to the norm of the weight.

    As in Apex, a tensor without weight decay gets Adam's update as it is. `capped` is the paper's
    later form: it scales every tensor, has no bias correction, and takes no norm above 10.
    """

    def __init__(
        self, groups: Iterable[Any], betas: tuple[float, float], eps: float, capped: bool
    ) -> None:
        super().__init__(groups, betas, eps)
        self.capped = capped

    def _updates(self, weights: list[Tensor], gradients: list[Tensor], decay: float) -> Any:
        firsts: Any = self._moments(weights, "first")
        seconds: Any = self._moments(weights, "second")
        torch._foreach_lerp_(firsts, gradients, 1 - self.betas[0])
        torch._foreach_mul_(seconds, self.betas[1])
        torch._foreach_addcmul_(seconds, gradients, gradients, 1 - self.betas[1])
        if not self.capped:
            counts = [self.state[weight].get("count", 0) + 1 for weight in weights]
            for weight, count in zip(weights, counts, strict=True):
                self.state[weight]["count"] = count
            firsts = torch._foreach_div(firsts, [1 - self.betas[0] ** n for n in counts])
            seconds = torch._foreach_div(seconds, [1 - self.betas[1] ** n for n in counts])
        divisors = torch._foreach_sqrt(seconds)
        torch._foreach_add_(divisors, self.eps)
        updates = torch._foreach_div(firsts, divisors)
        torch._foreach_add_(updates, weights, alpha=decay)
        if decay or self.capped:
            sizes, lengths = _norms(weights), _norms(updates)
            ratios = (sizes.clamp_max(10) if self.capped else sizes) / lengths
            torch._foreach_mul_(updates, ratios.where((sizes > 0) & (lengths > 0), 1).unbind())
        return updates


def _norms(tensors: Any) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors))
