"""A stack of pre-norm Transformer layers (Vaswani et al., 2017) with rotary positions."""

from torch import Tensor, nn

from stapes.nn.attention import SelfAttention
from stapes.nn.layers import FeedForward
from stapes.nn.stack_config import StackSettings


class Layer(nn.Module):
    """Self-attention and a feed-forward module, each with a residual connection."""

    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.attention = SelfAttention(width, settings.heads, dropout)
        self.feed_forward = FeedForward(width, settings.feed_forward, nn.ReLU(), dropout)

    def forward(
        self, hidden: Tensor, visible: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        branch, keys_values = self.attention(hidden, visible, 0, past)
        hidden = hidden + branch
        return hidden + self.feed_forward(hidden), keys_values


class Stack(nn.Module):
    """Transformer layers and a final layer norm. The mask decides whether they are causal."""

    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.width)

    def forward(
        self, hidden: Tensor, visible: Tensor, past: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Run all the layers.

        Args:
            hidden: (B, T, width).
            visible: The attention mask, as `SelfAttention` takes it.
            past: Each layer's cached keys and values, or an empty list.

        Returns:
            Each layer's output (B, T, width), of which only the last is normalised, and each
                layer's cache with the new positions.
        """
        outputs: list[Tensor] = []
        caches: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            hidden, keys_values = layer(hidden, visible, past[index] if len(past) > 0 else None)
            outputs.append(hidden)
            caches.append(keys_values)
        outputs[-1] = self.norm(hidden)
        return outputs, caches
