"""The convolutional front ends that lower the frame rate."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.errors import StapesError
from stapes.nn.encoders.config import BlstmSettings, ConformerSettings, TransformerSettings
from stapes.nn.padding import valid_frames

Whole = BlstmSettings | TransformerSettings


class Subsampling(nn.Module):
    """A 3×3 convolution of stride 2 for each halving, then a projection to the encoder's width.

    Time is not padded here. Padding inside a later layer would differ between an utterance alone
    and in a batch.
    """

    def __init__(self, bins: int, settings: ConformerSettings | Whole) -> None:
        super().__init__()
        light = settings.front_end == "light"
        self.convolutions = nn.ModuleList()
        self.pool = settings.pool_bins
        inputs, left = 1, bins // self.pool
        for halvings_left in reversed(range(settings.subsampling.bit_length() - 1)):
            # Early layers have the most positions, so fewer channels there save the most.
            outputs = settings.channels >> halvings_left * light
            self.convolutions.append(nn.Conv2d(inputs, outputs, 3, 2, padding=(0, int(light))))
            inputs, left = outputs, (left + 1 if light else left - 1) // 2
        if left < 1:
            raise StapesError(
                f"the encoder's front end leaves none of the {bins} feature bins. Lower "
                "model.encoder.pool_bins or subsampling, or set model.encoder.front_end=light."
            )
        self.project = nn.Linear(inputs * left, settings.width)

    def forward(self, features: Tensor) -> Tensor:
        """(B, frames, bins) to (B, T, D)."""
        image = _as_image(features, self.pool)
        for convolution in self.convolutions:
            image = F.relu(convolution(image), inplace=True)
        return self.project(image.permute(0, 2, 3, 1).flatten(2))


class Light(nn.Module):
    """For whole utterances: a frame for each `factor`, or part of that many."""

    def __init__(self, bins: int, settings: Whole) -> None:
        super().__init__()
        self.subsampling, self.factor = Subsampling(bins, settings), settings.subsampling

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.subsampling(F.pad(features, (0, 0, self.factor - 1, self.factor - 1)))
        return hidden, (lengths + self.factor - 1) // self.factor


class Vgg(nn.Module):
    def __init__(self, bins: int, settings: Whole) -> None:
        super().__init__()
        self.pool, halvings = settings.pool_bins, settings.subsampling.bit_length() - 1
        sizes = [1] + [settings.channels] * 2 * halvings
        self.convolutions = nn.ModuleList(nn.Conv2d(*two, 3, padding=1) for two in pairwise(sizes))
        left = math.ceil(bins // self.pool / settings.subsampling)
        self.project = nn.Linear(sizes[-1] * left, settings.width)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        image = _as_image(features, self.pool)
        for at, convolution in enumerate(self.convolutions):
            valid = valid_frames(lengths, image.size(2), image.device)[:, None, :, None]
            image = F.relu(convolution(image)) * valid
            if at % 2 == 1:
                image, lengths = F.max_pool2d(image, 2, ceil_mode=True), (lengths + 1) // 2
        return self.project(image.permute(0, 2, 3, 1).flatten(2)), lengths


def whole_front_end(bins: int, settings: Whole) -> nn.Module:
    return (Vgg if settings.front_end == "vgg" else Light)(bins, settings)


def _as_image(features: Tensor, pool: int) -> Tensor:
    if pool > 1:
        features = torch.stack(features.unfold(2, pool, pool).unbind(3)).mean(0)
    return features.contiguous()[:, :, :, None].permute(0, 3, 1, 2)  # channels-last
