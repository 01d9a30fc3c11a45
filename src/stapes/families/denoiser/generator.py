"""The network that cleans a waveform, in the subset of Python that TorchScript compiles."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.denoiser.config import ModelSettings
from stapes.nn.wavenet import Head, WaveNet, WeightNormed, fold, unfold

QUIETEST = 1e-8  # mean square


class PostnetLayer(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(width, width, kernel, padding=kernel // 2)
        self.scale = nn.Parameter(torch.tensor([0.01]))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.scale * self.convolution(hidden)[:, :, : hidden.size(2)].tanh()


class Generator(nn.Module):
    """The postnet's head starts at zero and adds to the first head, so it joins without a jolt."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.group, self.residual, width = settings.group, settings.residual, settings.width
        self.level_reach = round(settings.level_seconds * settings.sample_rate / self.group / 2)
        self.levels, self.quietest = settings.level_seconds > 0, QUIETEST
        self.wavenet = WaveNet(
            self.group, width, [2**n for n in range(settings.layers)] * settings.stacks
        )
        self.smooth, self.head = (
            WeightNormed(width, width, 5),
            Head(width, self.group, self.residual),
        )
        layers = (
            PostnetLayer(width, settings.postnet_kernel) for _ in range(settings.postnet_layers)
        )
        self.postnet, self.postnet_head = nn.Sequential(*layers), Head(width, self.group, True)
        groups = self.wavenet.reach + 2 + settings.postnet_layers * (settings.postnet_kernel // 2)
        self.reach = self.group * (
            groups + self.level_reach
        )  # samples that one depends on, each way

    def forward(self, noisy: Tensor, postnet: bool = True) -> Tensor:
        """(B, samples) to the same."""
        signal = fold(
            F.pad(noisy, (0, (self.group - noisy.size(1) % self.group) % self.group)), self.group
        )
        level = self._level(signal) if self.levels else signal.new_ones(1)
        hidden = self.smooth(self.wavenet(signal / level))
        output = self.head(hidden)
        if postnet:
            output = output + self.postnet_head(self.postnet(hidden))
        output = output * level
        return unfold(output + signal if self.residual else output)[:, : noisy.size(1)]

    def _level(self, signal: Tensor) -> Tensor:
        power, reach = signal.square().mean(1, keepdim=True), self.level_reach
        sums = F.pad(power, (reach + 1, reach)).double().cumsum(2)
        counts = F.pad(torch.ones_like(power), (reach + 1, reach)).double().cumsum(2)
        width = 2 * reach + 1
        means = (sums[:, :, width:] - sums[:, :, :-width]) / (
            counts[:, :, width:] - counts[:, :, :-width]
        )
        return (means + self.quietest).sqrt().to(signal.dtype)
