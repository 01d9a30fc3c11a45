"""Cold fusion (Sriram et al., 2017): a gate lets a frozen language model into the decoder."""

from typing import Self

import torch
from torch import Tensor, nn

from stapes.nn.language.model import LanguageModel


class Fusion(nn.Module):
    """tanh(W [d; gate * l]), where d is from the decoder, l from the language model, and the gate
    is sigmoid(G [d; l])."""

    def __init__(self, lm: LanguageModel, inputs: int, width: int, from_logits: bool) -> None:
        super().__init__()
        self.lm, self.from_logits = lm.requires_grad_(False).eval(), from_logits
        self.from_decoder = nn.Linear(inputs, width)
        self.from_lm = nn.Linear(lm.output.out_features if from_logits else lm.width, width)
        self.gate = nn.Linear(2 * width, width)
        nn.init.constant_(self.gate.bias, -1)
        self.bottleneck = nn.Linear(2 * width, width)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.lm.eval()
        return self

    def forward(self, hidden: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Also the language model's state after the tokens."""
        advice, state = self.lm.states(tokens, state)
        own = self.from_decoder(hidden)
        advice = self.from_lm(self.lm.output(advice) if self.from_logits else advice)
        gate = self.gate(torch.cat([own, advice], 2)).sigmoid()
        return self.bottleneck(torch.cat([own, gate * advice], 2)).tanh(), state
