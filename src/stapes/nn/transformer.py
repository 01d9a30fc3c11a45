"""A stack of Transformer layers with rotary positions, and norms before each branch."""

from torch import Tensor, nn

from stapes.nn.feed_forward import FeedForward
from stapes.nn.self_attention import SelfAttention
from stapes.nn.stack_config import StackSettings


class Layer(nn.Module):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.attention = SelfAttention(width, settings.heads, dropout)
        self.feed_forward = FeedForward(width, settings.feed_forward, nn.ReLU(), dropout)

    def forward(
        self, hidden: Tensor, visible: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        branch, seen = self.attention(hidden, visible, 0, past)
        hidden = hidden + branch
        return hidden + self.feed_forward(hidden), seen


class Stack(nn.Module):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.width)

    def forward(
        self, hidden: Tensor, visible: Tensor, past: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each layer's output, the last one normalised, and each layer's keys and values.

        `past` has those of earlier positions, or is empty.
        """
        outputs: list[Tensor] = []
        remembered: list[Tensor] = []
        for at, layer in enumerate(self.layers):
            hidden, seen = layer(hidden, visible, past[at] if len(past) > 0 else None)
            outputs.append(hidden)
            remembered.append(seen)
        outputs[-1] = self.norm(hidden)
        return outputs, remembered
