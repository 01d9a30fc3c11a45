"""New Transformer layers, between a pretrained encoder and the heads."""

from torch import Tensor, nn

from stapes.nn.padding import valid_frames
from stapes.nn.stack_config import StackSettings
from stapes.nn.transformer import Layer

HEAD_WIDTH = 64  # at least, unless the encoder is narrower


class NewLayers(nn.Module):
    """Pre-norm layers that start as the identity, so that a published head still fits above."""

    def __init__(self, width: int, count: int, dropout: float) -> None:
        super().__init__()
        heads = max(n for n in range(1, max(1, width // HEAD_WIDTH) + 1) if width % (2 * n) == 0)
        sizes = StackSettings(width=width, heads=heads, feed_forward=2 * width, dropout=dropout)
        self.layers = nn.ModuleList(layers := [Layer(sizes) for _ in range(count)])
        for layer in layers:
            for output in (layer.attention.merge, layer.feed_forward.contract):
                nn.init.zeros_(output.weight)
                nn.init.zeros_(output.bias)

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """From frames (B, T, D) of these lengths (B,) to frames of the same shape."""
        visible = valid_frames(lengths.clamp_min(1), hidden.size(1), hidden.device)[:, None, None]
        for layer in self.layers:
            hidden, _ = layer(hidden, visible, None)
        return hidden
