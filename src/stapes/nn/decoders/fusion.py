"""Cold fusion (Sriram et al., 2017): a gate lets a frozen language model into the decoder."""

from typing import Self

import torch
from torch import Tensor, nn

from stapes.nn.language.model import LanguageModel


class Fusion(nn.Module):
    """Gates a language model's features into the decoder's: tanh(W [d; gate * l]).

    Here d comes from the decoder, l from the language model's logits or hidden state, and the gate
    is sigmoid(G [d; l]).
    """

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
        """Fuse the decoder's states (N, U, inputs) with the language model's for `tokens` (N, U).

        Returns:
            The fused states (N, U, width), and the language model's state after the tokens.
        """
        lm_hidden, state = self.lm.states(tokens, state)
        decoded = self.from_decoder(hidden)
        lm_hidden = self.from_lm(self.lm.output(lm_hidden) if self.from_logits else lm_hidden)
        gate = self.gate(torch.cat([decoded, lm_hidden], 2)).sigmoid()
        return self.bottleneck(torch.cat([decoded, gate * lm_hidden], 2)).tanh(), state
