"""ScaledAdam (Yao et al., 2024), which Zipformer trains with. It never forces a device sync."""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from stapes.training.optim.layerwise import norms_of

SIZE_PERIOD = 4  # steps between the updates of a tensor's size
SCALAR_RATE = 0.1  # of the learning rate, for scalars and for sizes
MIN_RMS, MAX_RMS, MAX_SCALAR, MAX_GROWTH = 1e-5, 3, 10, 0.1
CLIP_STEPS, CLIP_FROM_STEP, CLIP_FACTOR = 100, 10, 2
NORMS = "gradient_norms"  # of the latest steps; they are kept in the first weight's state


class ScaledAdam(torch.optim.Optimizer):
    """Adam whose step is in proportion to each tensor's RMS, which it also learns explicitly.

    The learning rate is thus a relative change, such as 0.04. Momentum smooths the steps, not the
    gradients. The gradient is clipped to twice the median of its norm in the last 100 steps.
    """

    def __init__(self, groups: ParamsT, betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})
        self.betas, self.eps = betas, eps

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        groups = [[w for w in group["params"] if w.grad is not None] for group in self.param_groups]
        if not (weights := [weight for group in groups for weight in group]):
            return
        for weight in weights:
            if "count" not in self.state[weight]:
                self._start(weight)
            self.state[weight]["count"] += 1
        clipping = self._clipping(weights)
        for group, own in zip(self.param_groups, groups, strict=True):
            if own:
                self._step_group(own, clipping, group["lr"], group["weight_decay"])

    def _start(self, weight: Tensor) -> None:
        self.state[weight].update(
            count=0,
            momentum=torch.zeros_like(weight),
            second=torch.zeros_like(weight),
            scale=_scale(weight),
            # The gradient with respect to the log of the tensor's size: its sum and its sum of
            # squares since the size's last update, and the moving average of its square.
            size_gradient=weight.new_zeros(()),
            size_square=weight.new_zeros(()),
            size_second=weight.new_zeros(()),
        )

    def _states(self, weights: list[Tensor], name: str) -> list[Tensor]:
        return [self.state[weight][name] for weight in weights]

    def _clipping(self, weights: list[Tensor]) -> Tensor:
        """The factor of at most 1 for this step's gradient. Each tensor's counts by its scale."""
        norms = norms_of(_gradients(weights))
        norm = (norms * torch.stack(self._states(weights, "scale"))).norm()
        state = self.state[self.param_groups[0]["params"][0]]
        state[NORMS] = torch.cat([state.get(NORMS, norm.new_zeros(0)), norm[None]])[-CLIP_STEPS:]
        if len(state[NORMS]) < CLIP_FROM_STEP:
            return torch.ones_like(norm)
        limit = CLIP_FACTOR * state[NORMS].median()
        return torch.where(norm > limit, limit / norm, 1)

    def _step_group(self, weights: list[Tensor], clipping: Tensor, lr: float, decay: float) -> None:
        (beta1, beta2), gradients = self.betas, _gradients(weights)
        counts = [self.state[weight]["count"] for weight in weights]
        torch._foreach_mul_(gradients, clipping)
        momenta, seconds = self._states(weights, "momentum"), self._states(weights, "second")
        torch._foreach_mul_(momenta, beta1)
        self._learn_sizes([weight for weight in weights if weight.numel() > 1], lr)

        torch._foreach_mul_(seconds, beta2)
        torch._foreach_addcmul_(seconds, gradients, gradients, 1 - beta2)
        denominators = torch._foreach_sqrt(seconds)
        corrections = [(1 - beta2**count) ** 0.5 for count in counts]
        torch._foreach_add_(denominators, [self.eps * correction for correction in corrections])
        torch._foreach_div_(denominators, self._states(weights, "scale"))
        rates = [-lr * (1 - beta1) * correction for correction in corrections]
        torch._foreach_addcdiv_(momenta, gradients, denominators, rates)
        if decay:
            torch._foreach_mul_(weights, 1 - lr * decay)
        torch._foreach_add_(weights, momenta)
        for scalar in (weight for weight in weights if weight.numel() == 1):
            scalar.clamp_(-MAX_SCALAR, MAX_SCALAR)

    def _learn_sizes(self, tensors: list[Tensor], lr: float) -> None:
        """Note the gradients of the tensors' sizes, and update those that are due."""
        if not tensors:
            return
        pairs = zip(tensors, _gradients(tensors), strict=True)
        products = [tensor.flatten().dot(gradient.flatten()) for tensor, gradient in pairs]
        torch._foreach_add_(self._states(tensors, "size_gradient"), products)
        torch._foreach_addcmul_(self._states(tensors, "size_square"), products, products)
        if due := [tensor for tensor in tensors if self.state[tensor]["count"] % SIZE_PERIOD == 0]:
            self._update_sizes(due, lr)

    def _update_sizes(self, tensors: list[Tensor], lr: float) -> None:
        names = "size_gradient", "size_square", "size_second"
        total, square, second = (torch.stack(self._states(tensors, name)) for name in names)
        beta = self.betas[1] ** SIZE_PERIOD
        second = second.lerp(square / SIZE_PERIOD, 1 - beta)
        updates = torch.tensor([self.state[tensor]["count"] // SIZE_PERIOD for tensor in tensors])
        corrected = second / (1 - beta**updates).to(second, non_blocking=True)
        sizes = torch.tensor([tensor.numel() for tensor in tensors]).to(second, non_blocking=True)
        rms = (norms_of(tensors) / sizes.sqrt()).clamp_min(MIN_RMS)
        growth = -SCALAR_RATE * lr * total / (corrected.sqrt() + self.eps)
        growth = growth.clamp(-MAX_GROWTH, MAX_GROWTH).minimum(MAX_RMS / rms - 1)

        torch._foreach_copy_(self._states(tensors, "size_second"), second.unbind())
        torch._foreach_copy_(self._states(tensors, "scale"), rms.unbind())
        torch._foreach_zero_(self._states(tensors, "size_gradient"))
        torch._foreach_zero_(self._states(tensors, "size_square"))
        momenta = self._states(tensors, "momentum")
        torch._foreach_addcmul_(momenta, tensors, growth.unbind(), 1 - self.betas[0])


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def _scale(weight: Tensor) -> Tensor:
    """What multiplies a weight's learning rate: its RMS, unless it is a scalar."""
    if weight.numel() == 1:
        return weight.new_full((), SCALAR_RATE)
    return weight.square().mean().sqrt().clamp_min(MIN_RMS)
