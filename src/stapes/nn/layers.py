"""The small layers that several networks share: dropout, feed-forward, convolution, batch norm."""

import numpy as np
import torch
from torch import Tensor, nn

DRAW_RANGE = 1 << 16  # dropout draws 16 random bits for each element


class Dropout(nn.Module):
    """Like `nn.Dropout`, and seeded by torch's generator too.

    On a CPU, torch draws its mask one element at a time, which takes longer than the layers that
    it follows. Here one 64-bit draw decides four elements.
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or self.probability == 0:
            return inputs
        if not inputs.is_cpu or torch.compiler.is_compiling():
            return nn.functional.dropout(inputs, self.probability)
        threshold = min(round(self.probability * DRAW_RANGE), DRAW_RANGE - 1)
        generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
        draws = generator.random_raw(inputs.numel() // 4 + 1).view(np.uint16)[: inputs.numel()]
        mask = torch.from_numpy((draws >= threshold).view(np.uint8)).view(inputs.shape)
        return inputs * mask.to(inputs.dtype).mul_(DRAW_RANGE / (DRAW_RANGE - threshold))

    def __prepare_scriptable__(self) -> nn.Module:
        return nn.Identity()  # an exported model only infers


class FeedForward(nn.Module):
    """A pre-norm position-wise feed-forward module. The caller adds the residual connection."""

    def __init__(self, width: int, inner: int, activation: nn.Module, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, inner)
        self.activation = activation
        self.contract = nn.Linear(inner, width)
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.dropout(self.contract(self.activation(self.expand(self.norm(hidden)))))


def as_image(hidden: Tensor) -> Tensor:
    """View (B, T, C) as a channels-last image (B, C, T, 1), which `Conv2d` reads without a copy."""
    return hidden[:, :, None].permute(0, 3, 1, 2)


def as_frames(image: Tensor) -> Tensor:
    """View an image (B, C, T, 1) as frames (B, T, C): the inverse of `as_image`."""
    return image.permute(0, 2, 3, 1).squeeze(2)


MOMENTUM = 0.1


class MaskedBatchNorm(nn.Module):
    """Batch normalisation whose statistics leave out padding. It never synchronises with a GPU."""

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
        """Normalise (B, T, C). `valid` (B, T) is true for the frames that are not padding."""
        hidden = hidden.to(self.weight.dtype)
        if self.training:
            count = valid.sum()
            frame_weights = (valid / count).to(hidden.dtype)[:, :, None]
            mean = (hidden * frame_weights).sum((0, 1))
            centred = hidden - mean
            variance = (centred.square() * frame_weights).sum((0, 1))
            unbiased = variance.detach() * count / (count - 1).clamp_min(1)
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(unbiased, self.momentum)
        else:
            centred, variance = hidden - self.running_mean, self.running_var
        return torch.addcmul(self.bias, centred, self.weight * (variance + self.eps).rsqrt())
