"""Batch normalisation that padding cannot skew."""

import torch
from torch import Tensor, nn

MOMENTUM = 0.1


class MaskedBatchNorm(nn.Module):
    """`nn.BatchNorm1d` over the valid frames of (B, T, C), with no wait for the device."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps, self.momentum = eps, MOMENTUM
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        hidden = hidden.to(self.weight.dtype)
        if self.training:
            count = valid.sum()
            shares = (valid / count).to(hidden.dtype)[:, :, None]
            mean = (hidden * shares).sum((0, 1))
            centred = hidden - mean
            variance = (centred.square() * shares).sum((0, 1))
            unbiased = variance.detach() * count / (count - 1).clamp_min(1)
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(unbiased, self.momentum)
        else:
            centred, variance = hidden - self.running_mean, self.running_var
        return torch.addcmul(self.bias, centred, self.weight * (variance + self.eps).rsqrt())
