"""The convolutional front end that lowers the frame rate."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.errors import StapesError
from stapes.nn.encoders.config import ConformerSettings


class Subsampling(nn.Module):
    """A 3×3 convolution of stride 2 for each halving, then a projection to the encoder's width.

    Time is not padded here. Padding inside a later layer would differ between an utterance alone
    and in a batch.
    """

    def __init__(self, bins: int, settings: ConformerSettings) -> None:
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
        if self.pool > 1:
            features = torch.stack(features.unfold(2, self.pool, self.pool).unbind(3)).mean(0)
        image = features.contiguous()[:, :, :, None].permute(0, 3, 1, 2)  # channels-last
        for convolution in self.convolutions:
            image = F.relu(convolution(image), inplace=True)
        return self.project(image.permute(0, 2, 3, 1).flatten(2))
