"""Noise-contrastive estimation (Gutmann and Hyvärinen, 2010), in place of a softmax."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NoiseContrast(nn.Module):
    noise: Tensor  # (vocabulary,) probabilities

    def __init__(self, counts: Tensor, samples: int, offset: float, smoothing: float) -> None:
        super().__init__()
        self.samples, self.offset, self.smoothing = samples, offset, smoothing
        self.register_buffer("noise", (counts / counts.sum()).float().clamp_min(1e-10))

    def draw(self, count: int) -> Tensor:
        return self.noise.multinomial(count * self.samples, replacement=True).view(count, -1)

    def forward(self, output: nn.Linear, states: Tensor, labels: Tensor) -> Tensor:
        """The summed loss of states (N, D). It reads only the drawn rows of the output layer."""
        tokens = torch.cat([labels[:, None], self.draw(len(labels))], 1)
        weights, biases = (
            F.embedding(tokens, rows) for rows in (output.weight, output.bias[:, None])
        )
        scores = (weights @ states[:, :, None] + biases)[:, :, 0].float()
        logits = scores - self.offset - self.noise[tokens].log() - math.log(self.samples)
        truth = torch.full_like(logits, self.smoothing / (self.samples + 1))
        truth[:, 0] = 1 - self.smoothing
        return F.binary_cross_entropy_with_logits(logits, truth, reduction="sum")
