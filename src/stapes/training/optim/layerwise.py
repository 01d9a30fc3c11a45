"""NovoGrad and LAMB, which scale each tensor's update by a norm. Neither forces a device sync."""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

Tensors = list[Tensor] | tuple[Tensor, ...]  # what torch's foreach operations take


class _Layerwise(torch.optim.Optimizer):
    def __init__(self, groups: ParamsT, betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})
        self.betas, self.eps = betas, eps

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                gradients = [weight.grad for weight in weights]
                updates = self._updates(weights, gradients, group["weight_decay"])
                torch._foreach_add_(weights, updates, alpha=-group["lr"])

    def _updates(self, weights: list[Tensor], gradients: list[Tensor], decay: float) -> Tensors:
        """Advance the moments, and return each weight's update, before the learning rate."""
        raise NotImplementedError

    def _moments(self, weights: list[Tensor], name: str, scalar: bool = False) -> list[Tensor]:
        """The state tensor called `name` of each weight, created as zeros on first use."""
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = weight.new_zeros(() if scalar else weight.shape)
        return [self.state[weight][name] for weight in weights]


class NovoGrad(_Layerwise):
    """NovoGrad (Ginsburg et al., 2019): like Adam, with one scalar second moment for each tensor.

    With `averaging`, each gradient is scaled by `1 - betas[0]` as it enters the first moment.
    """

    def __init__(
        self, groups: ParamsT, betas: tuple[float, float], eps: float, averaging: bool
    ) -> None:
        super().__init__(groups, betas, eps)
        self.averaging = averaging

    def _updates(self, weights: list[Tensor], gradients: list[Tensor], decay: float) -> Tensors:
        exp_avgs = self._moments(weights, "first")
        exp_avg_sqs = self._moments(weights, "second", scalar=True)
        previous, squares = torch.stack(exp_avg_sqs), norms_of(gradients).square()
        updated = torch.where(previous == 0, squares, previous.lerp(squares, 1 - self.betas[1]))
        torch._foreach_copy_(exp_avg_sqs, updated.unbind())
        scaled = torch._foreach_div(gradients, (updated.sqrt() + self.eps).unbind())
        torch._foreach_add_(scaled, weights, alpha=decay)
        torch._foreach_mul_(exp_avgs, self.betas[0])
        torch._foreach_add_(exp_avgs, scaled, alpha=1 - self.betas[0] if self.averaging else 1)
        return exp_avgs


class Lamb(_Layerwise):
    """LAMB (You et al., 2020): Adam's update, scaled by the trust ratio `|weight| / |update|`.

    As in Apex, a tensor without weight decay gets Adam's update unscaled. `capped` selects the
    paper's later form: it scales every tensor, has no bias correction, and caps `|weight|` at 10.
    """

    def __init__(
        self, groups: ParamsT, betas: tuple[float, float], eps: float, capped: bool
    ) -> None:
        super().__init__(groups, betas, eps)
        self.capped = capped

    def _updates(self, weights: list[Tensor], gradients: list[Tensor], decay: float) -> Tensors:
        exp_avgs: Tensors = self._moments(weights, "first")
        exp_avg_sqs: Tensors = self._moments(weights, "second")
        torch._foreach_lerp_(exp_avgs, gradients, 1 - self.betas[0])
        torch._foreach_mul_(exp_avg_sqs, self.betas[1])
        torch._foreach_addcmul_(exp_avg_sqs, gradients, gradients, 1 - self.betas[1])
        if not self.capped:
            counts = [self.state[weight].get("count", 0) + 1 for weight in weights]
            for weight, count in zip(weights, counts, strict=True):
                self.state[weight]["count"] = count
            exp_avgs = torch._foreach_div(exp_avgs, [1 - self.betas[0] ** n for n in counts])
            exp_avg_sqs = torch._foreach_div(exp_avg_sqs, [1 - self.betas[1] ** n for n in counts])
        denominators = torch._foreach_sqrt(exp_avg_sqs)
        torch._foreach_add_(denominators, self.eps)
        updates = torch._foreach_div(exp_avgs, denominators)
        torch._foreach_add_(updates, weights, alpha=decay)
        if decay or self.capped:
            weight_norms, update_norms = norms_of(weights), norms_of(updates)
            numerators = weight_norms.clamp_max(10) if self.capped else weight_norms
            is_defined = (weight_norms > 0) & (update_norms > 0)
            trust_ratios = (numerators / update_norms).where(is_defined, 1)
            torch._foreach_mul_(updates, trust_ratios.unbind())
        return updates


def norms_of(tensors: Tensors) -> Tensor:
    """The L2 norm of each tensor, as one vector."""
    return torch.stack(torch._foreach_norm(tensors))
