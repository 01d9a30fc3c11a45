"""A Transformer encoder (Vaswani et al., 2017) for speech, with rotary positions."""

from torch import Tensor, nn

from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import TransformerSettings
from stapes.nn.encoders.subsampling import whole_front_end
from stapes.nn.padding import valid_frames
from stapes.nn.transformer import Stack


class TransformerEncoder(Encoder):
    """Convolutional subsampling, a layer norm, and Transformer layers with full context."""

    def __init__(self, bins: int, settings: TransformerSettings) -> None:
        super().__init__()
        self.width, self.factor = settings.width, settings.factor
        self.front_end, self.norm = whole_front_end(bins, settings), nn.LayerNorm(self.width)
        self.stack = Stack(settings)

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        hidden, lengths = self.front_end(features, lengths)
        visible = valid_frames(lengths, hidden.size(1), hidden.device)[:, None, None]
        outputs, _ = self.stack(self.norm(hidden.to(self.norm.weight.dtype)), visible, [])
        return [(output, lengths) for output in outputs]

    def layer_stack(self) -> list[nn.Module]:
        return [nn.ModuleList([self.front_end, self.norm]), *self.stack.layers]

    def compilable(self) -> list[nn.Module]:
        return list(self.stack.layers)
