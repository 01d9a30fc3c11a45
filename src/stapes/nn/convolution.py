"""Convolutions over time."""

from torch import Tensor


def as_image(hidden: Tensor) -> Tensor:
    """(B, T, C) as a channels-last (B, C, T, 1), which a 2-D convolution reads in place."""
    return hidden[:, :, None].permute(0, 3, 1, 2)


def as_frames(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(2)
