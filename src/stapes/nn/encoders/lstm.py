"""The encoder of MLPerf's RNN-T. It reads forwards, so padding needs no mask."""

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import LstmSettings
from stapes.nn.lstm import Lstm


class LstmEncoder(Encoder):
    def __init__(self, bins: int, settings: LstmSettings) -> None:
        super().__init__()
        self.width = width = settings.width
        self.factor, self.reach, self.lead = settings.subsampling, settings.subsampling, 0
        shared = settings.dropout, settings.initial_scale
        self.before = Lstm(bins, width, settings.layers_before, *shared)
        self.after = Lstm(self.factor * width, width, settings.layers_after, *shared)

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        whole = F.pad(features, (0, 0, 0, -features.size(1) % self.factor))
        return self.after(self._joined(self.before(whole))), self.output_lengths(lengths)

    def step(
        self, features: Tensor, offset: int, keep: int, cache: Tensor, other_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        if cache.numel() == 0:
            cache = features.new_zeros(1, self.before.state_size)
            other_cache = features.new_zeros(1, self.after.state_size)
        hidden, cache = self.before.resume(features, cache)
        hidden, other_cache = self.after.resume(self._joined(hidden), other_cache)
        return hidden, cache, other_cache

    def compilable(self) -> list[nn.Module]:
        return [self.before, self.after]

    def _joined(self, hidden: Tensor) -> Tensor:
        return hidden.reshape(hidden.size(0), -1, self.factor * self.width)
