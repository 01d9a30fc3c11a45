"""Muon (Jordan et al., 2024): orthogonalised momentum, for the hidden weight matrices."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`, so AdamW's learning rates suit it.

    torch's version orthogonalises the matrices one by one, and always in bfloat16, which many CPUs
    have to emulate. This one batches all matrices of the same shape, and computes in `dtype`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        weight_decay: float,
        momentum: float = 0.95,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._step_batch(weights, group["lr"], group["weight_decay"], group["momentum"])

    def _step_batch(self, weights: list[Tensor], lr: float, decay: float, momentum: float) -> None:
        """Update weights that all have the same shape."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        nesterov = torch.stack(torch._foreach_lerp(gradients, velocities, momentum))
        matrices = nesterov.flatten(2)  # a convolution has a row for each output channel
        updates = orthogonalise(matrices.to(self.dtype)).to(nesterov.dtype).reshape(nesterov.shape)
        torch._foreach_mul_(weights, 1 - lr * decay)
        scale = 0.2 * max(matrices.shape[1:]) ** 0.5  # matches the usual RMS of AdamW's updates
        torch._foreach_add_(weights, list(updates.unbind(0)), alpha=-lr * scale)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each matrix towards 1, by Newton-Schulz iteration.

    Args:
        matrices: (count, rows, columns).

    Returns:
        Nearly orthogonal matrices of the same shape.
    """
    if matrices.size(1) > matrices.size(2):
        return orthogonalise(matrices.mT).mT
    matrices = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)).contiguous()
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
