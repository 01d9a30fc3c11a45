"""Convolutional subsampling: the first layers of an encoder, which lower the frame rate."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from torch.nn import functional as F

from stapes.errors import StapesError
from stapes.nn.encoders.config import BlstmSettings, ConformerSettings, TransformerSettings
from stapes.nn.padding import valid_frames

FullContextSettings = BlstmSettings | TransformerSettings
WIDE = 64  # input channels, from which a matrix product is the faster way to the weight's gradient


class HalvingConvolution(nn.Conv2d):
    """A 3×3 convolution of stride 2, on a channels-last image (B, channels, frames, bins).

    On a CPU, oneDNN takes several times as long for a wide one's weight gradient as for its output.
    So that gradient is computed as a matrix product instead.
    """

    def __init__(self, inputs: int, outputs: int, pads_bins: bool) -> None:
        super().__init__(inputs, outputs, 3, 2, padding=(0, int(pads_bins)))
        self.bin_padding = int(pads_bins)

    def forward(self, image: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            is_plain_cpu_work = image.is_cpu and not torch.is_autocast_enabled("cpu")
            if self.training and self.in_channels >= WIDE and is_plain_cpu_work:
                return _ByProduct.apply(image, self.weight, self.bias, self.bin_padding)
        return F.conv2d(image, self.weight, self.bias, [2, 2], [0, self.bin_padding])


class _Context(FunctionCtx):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, Tensor]  # the image and the weight
    bin_padding: int


class _ByProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, image: Tensor, weight: Tensor, bias: Tensor, bin_padding: int
    ) -> Tensor:
        ctx.save_for_backward(image, weight)
        ctx.bin_padding = bin_padding
        return F.conv2d(image, weight, bias, 2, (0, bin_padding))

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (image, weight), padding = ctx.saved_tensors, ctx.bin_padding
        d_image = None
        if ctx.needs_input_grad[0]:
            d_image, _, _ = torch.ops.aten.convolution_backward(
                *(gradient, image, weight, None, [2, 2], [0, padding], [1, 1], False, [0, 0], 1),
                output_mask=[True, False, False],
            )
        outputs, inputs = weight.shape[:2]
        d_weight = weight.new_zeros(outputs, 9 * inputs)
        # An utterance at a time, since the patches are larger than the image.
        for own, d_output in zip(image.movedim(1, 3), gradient.movedim(1, 3), strict=True):
            own = F.pad(own, (0, 0, padding, padding)) if padding else own
            patches = own.unfold(0, 3, 2).unfold(1, 3, 2).movedim(2, 4)  # (T, bins, 3, 3, inputs)
            d_weight.addmm_(d_output.flatten(0, 1).T, patches.reshape(-1, 9 * inputs))
        d_weight = d_weight.view(outputs, 3, 3, inputs).movedim(3, 1)
        return d_image, d_weight, gradient.sum((0, 2, 3)), None


class Subsampling(nn.Module):
    """A 3×3 convolution of stride 2 for each halving, then a projection to the encoder's width.

    Time is not padded here. Padding inside a later layer would differ between an utterance alone
    and in a batch.
    """

    def __init__(self, bins: int, settings: ConformerSettings | FullContextSettings) -> None:
        super().__init__()
        light = settings.front_end == "light"
        self.convolutions = nn.ModuleList()
        self.pool = settings.pool_bins
        inputs, output_bins = 1, bins // self.pool
        for halvings_left in reversed(range(settings.subsampling.bit_length() - 1)):
            # Early layers have the most positions, so fewer channels there save the most.
            outputs = settings.channels >> halvings_left if light else settings.channels
            self.convolutions.append(HalvingConvolution(inputs, outputs, pads_bins=light))
            inputs, output_bins = outputs, (output_bins + 1 if light else output_bins - 1) // 2
        if output_bins < 1:
            raise StapesError(
                f"the encoder's front end leaves none of the {bins} feature bins. Lower "
                "model.encoder.pool_bins or subsampling, or set model.encoder.front_end=light."
            )
        self.project = nn.Linear(inputs * output_bins, settings.width)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (B, frames, bins) to (B, T, width)."""
        image = as_pooled_image(features, self.pool)
        for convolution in self.convolutions:
            image = F.relu(convolution(image), inplace=True)
        return self.project(image.permute(0, 2, 3, 1).flatten(2))


class Light(nn.Module):
    """`Subsampling` with time padded first, which gives ceil(frames / factor) frames."""

    def __init__(self, bins: int, settings: FullContextSettings) -> None:
        super().__init__()
        self.subsampling, self.factor = Subsampling(bins, settings), settings.subsampling

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.subsampling(F.pad(features, (0, 0, self.factor - 1, self.factor - 1)))
        return hidden, (lengths + self.factor - 1) // self.factor


class Vgg(nn.Module):
    """VGG blocks, then a projection. Each block is two 3×3 convolutions and a 2×2 max pooling."""

    def __init__(self, bins: int, settings: FullContextSettings) -> None:
        super().__init__()
        self.pool, halvings = settings.pool_bins, settings.subsampling.bit_length() - 1
        sizes = [1] + [settings.channels] * 2 * halvings
        self.convolutions = nn.ModuleList(
            nn.Conv2d(*pair, 3, padding=1) for pair in pairwise(sizes)
        )
        output_bins = math.ceil(bins // self.pool / settings.subsampling)
        self.project = nn.Linear(sizes[-1] * output_bins, settings.width)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        image = as_pooled_image(features, self.pool)
        for index, convolution in enumerate(self.convolutions):
            valid = valid_frames(lengths, image.size(2), image.device)[:, None, :, None]
            image = F.relu(convolution(image)) * valid
            if index % 2 == 1:
                image, lengths = F.max_pool2d(image, 2, ceil_mode=True), (lengths + 1) // 2
        return self.project(image.permute(0, 2, 3, 1).flatten(2)), lengths


def whole_front_end(bins: int, settings: FullContextSettings) -> nn.Module:
    """Build the subsampling of an encoder that reads only whole utterances.

    The module maps features (B, frames, bins) and lengths (B,) to (B, T, width) and new lengths.
    """
    return (Vgg if settings.front_end == "vgg" else Light)(bins, settings)


def as_pooled_image(features: Tensor, pool: int) -> Tensor:
    """Features (B, frames, bins) as an image of one channel, with `pool` bins averaged to one."""
    if pool > 1:
        features = torch.stack(features.unfold(2, pool, pool).unbind(3)).mean(0)
    return features.contiguous()[:, :, :, None].permute(0, 3, 1, 2)  # channels-last
