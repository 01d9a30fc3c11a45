"""Dropout that is cheap on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 1 << 16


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
        dropped = min(round(self.probability * LEVELS), LEVELS - 1)
        generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
        draws = generator.random_raw(inputs.numel() // 4 + 1).view(np.uint16)[: inputs.numel()]
        mask = torch.from_numpy((draws >= dropped).view(np.uint8)).view(inputs.shape)
        return inputs * mask.to(inputs.dtype).mul_(LEVELS / (LEVELS - dropped))

    def __prepare_scriptable__(self) -> nn.Module:
        return nn.Identity()  # an exported model only infers
