"""Cross-entropy with label smoothing, and noise-contrastive estimation (NCE) as an alternative.

They follow Szegedy et al., 2016, and Gutmann and Hyvärinen, 2010.

Shapes: N sentences or tokens, U tokens in a sentence, D width, V vocabulary size.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def smoothed_loss(log_probs: Tensor, labels: Tensor, valid: Tensor, smoothing: float) -> Tensor:
    """Cross-entropy with label smoothing, as a KL divergence, summed over the valid positions.

    Args:
        log_probs: (..., V).
        labels: The correct tokens, (...).
        valid: True where a position is not padding, (...).
        smoothing: The probability that the target spreads evenly over the other V - 1 tokens.
    """
    correct = log_probs.gather(-1, labels[..., None])[..., 0]
    if not smoothing:
        return -(correct * valid).sum()
    on, off = 1 - smoothing, smoothing / (log_probs.size(-1) - 1)
    entropy = -on * math.log(on) - smoothing * math.log(off)
    return -((on * correct + off * (log_probs.sum(-1) - correct) + entropy) * valid).sum()


def sentence_loss(log_probs: Tensor, tokens: Tensor, smoothing: float, eos_id: int) -> Tensor:
    """`smoothed_loss` of a decoder, summed over each sentence's tokens and its EOS.

    Args:
        log_probs: (N, U + 1, V).
        tokens: The sentences (N, U), padded with `eos_id`.
        smoothing: The label smoothing.
        eos_id: The token that ends a sentence.
    """
    valid = F.pad(tokens != eos_id, (1, 0), value=True)
    return smoothed_loss(log_probs, F.pad(tokens, (0, 1), value=eos_id), valid, smoothing)


class NoiseContrast(nn.Module):
    """Noise-contrastive estimation (NCE), which trains an output layer without a full softmax.

    Args:
        counts: How often each token occurs in training, (V,). Noise is drawn in proportion.
        samples: The noise tokens drawn for each true token.
        offset: The fixed log-normaliser: a logit minus this is taken as a log-probability.
        smoothing: The label smoothing.
    """

    noise: Tensor  # (V,) probabilities

    def __init__(self, counts: Tensor, samples: int, offset: float, smoothing: float) -> None:
        super().__init__()
        self.samples, self.offset, self.smoothing = samples, offset, smoothing
        self.register_buffer("noise", (counts / counts.sum()).float().clamp_min(1e-10))

    def draw(self, count: int) -> Tensor:
        """Draw noise tokens, (count, samples)."""
        return self.noise.multinomial(count * self.samples, replacement=True).view(count, -1)

    def forward(self, output: nn.Linear, states: Tensor, labels: Tensor) -> Tensor:
        """The summed loss of states (N, D) and labels (N,). It reads few rows of `output`."""
        tokens = torch.cat([labels[:, None], self.draw(len(labels))], 1)
        weights, biases = (
            F.embedding(tokens, rows) for rows in (output.weight, output.bias[:, None])
        )
        scores = (weights @ states[:, :, None] + biases)[:, :, 0].float()
        logits = scores - self.offset - self.noise[tokens].log() - math.log(self.samples)
        targets = torch.full_like(logits, self.smoothing / (self.samples + 1))
        targets[:, 0] = 1 - self.smoothing  # the first column is the label's
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
