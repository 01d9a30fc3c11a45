"""The encoder of MLPerf's RNN-T."""

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import LstmSettings
from stapes.nn.lstm import Lstm


class LstmEncoder(Encoder):
    """Two LSTM stacks with time reduction between. They read forwards, so padding needs no mask."""

    def __init__(self, bins: int, settings: LstmSettings) -> None:
        super().__init__()
        self.width = width = settings.width
        self.factor = self.receptive_field = settings.subsampling
        self.left_padding = 0
        shared = settings.dropout, settings.initial_scale
        self.before = Lstm(bins, width, settings.layers_before, *shared)
        self.after = Lstm(self.factor * width, width, settings.layers_after, *shared)

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        padded = F.pad(features, (0, 0, 0, -features.size(1) % self.factor))
        return self.after(self._reduce_time(self.before(padded))), self.output_lengths(lengths)

    def step(
        self, features: Tensor, offset: int, keep: int, cache: Tensor, other_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode one chunk. The caches are the states of the first and the second stack."""
        if cache.numel() == 0:
            cache = features.new_zeros(1, self.before.state_size)
            other_cache = features.new_zeros(1, self.after.state_size)
        hidden, cache = self.before.resume(features, cache)
        hidden, other_cache = self.after.resume(self._reduce_time(hidden), other_cache)
        return hidden, cache, other_cache

    def cache_sizes(self, keep: int) -> list[int]:
        return [self.before.state_size, self.after.state_size]

    def step_streams(
        self, features: Tensor, offsets: Tensor, keep: int, caches: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        hidden, first = self.before.resume(features, caches[0])
        hidden, second = self.after.resume(self._reduce_time(hidden), caches[1])
        return hidden, [first, second]

    def compilable(self) -> list[nn.Module]:
        return [self.before, self.after]

    def _reduce_time(self, hidden: Tensor) -> Tensor:
        return hidden.reshape(hidden.size(0), -1, self.factor * self.width)
