"""The Conformer encoder (Gulati et al., 2020), with rotary positions and layer norm throughout.

Padding is masked wherever frames mix, and nothing is normalised over the batch, so an
utterance's output depends on that utterance alone.

Shapes: B utterances, T frames, D width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.config import EncoderSettings
from stapes.nn.dropout import Dropout
from stapes.nn.padding import valid_frames


class Subsampling(nn.Module):
    """A 3×3 convolution of stride 2 for each halving, then a projection to the encoder's width."""

    def __init__(self, bins: int, settings: EncoderSettings) -> None:
        super().__init__()
        self.factor = settings.subsampling
        self.convolutions = nn.ModuleList()
        self.pool = settings.pool_bins
        inputs, bins = 1, bins // self.pool
        for halvings_left in reversed(range(self.factor.bit_length() - 1)):
            # Early layers have the most positions, so they get the fewest channels.
            outputs = settings.channels >> halvings_left
            self.convolutions.append(nn.Conv2d(inputs, outputs, 3, stride=2, padding=(0, 1)))
            inputs, bins = outputs, (bins + 1) // 2
        self.project = nn.Linear(inputs * bins, settings.width)

    def forward(self, features: Tensor) -> Tensor:
        if self.pool > 1:
            features = torch.stack(features.unfold(2, self.pool, self.pool).unbind(3)).mean(0)
        # Time is padded once, here, with the zeros that a batch would add. Padding inside a
        # later layer would differ between an utterance alone and in a batch.
        padded = F.pad(features, (0, 0, self.factor - 1, self.factor - 1))
        image = padded[:, :, :, None].permute(0, 3, 1, 2)  # channels-last
        for convolution in self.convolutions:
            image = F.relu(convolution(image), inplace=True)
        return self.project(image.permute(0, 2, 3, 1).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, inner)
        self.contract = nn.Linear(inner, width)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        return self.contract(F.silu(self.expand(hidden)))


class SelfAttention(nn.Module):
    frequencies: Tensor

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        pairs = width // heads // 2
        self.register_buffer("frequencies", 1e4 ** (-torch.arange(pairs) / pairs), persistent=False)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        batch, frames, _ = hidden.shape
        projected = self.project(hidden).view(batch, frames, 3, self.heads, -1)
        if projected.is_cpu and projected.dtype == torch.bfloat16:
            attended = self._attend_in_float32(projected, valid)
        else:
            attended = self._attend(projected, valid)
        return self.merge(attended.transpose(1, 2).flatten(2))

    def _attend(self, projected: Tensor, valid: Tensor) -> Tensor:
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind(0)
        angles = torch.arange(values.size(2), device=values.device)[:, None] * self.frequencies
        cos, sin = angles.cos().to(values.dtype), angles.sin().to(values.dtype)
        return F.scaled_dot_product_attention(
            _rotate(queries, cos, sin), _rotate(keys, cos, sin), values, valid[:, None, None, :]
        )

    def _attend_in_float32(self, projected: Tensor, valid: Tensor) -> Tensor:
        """On a CPU, torch's fused attention is several times slower in bfloat16."""
        with torch.autocast("cpu", enabled=False):
            return self._attend(projected.float(), valid)


def _rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    real, imaginary = vectors.chunk(2, dim=-1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)


class Convolution(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * width)
        # As a 2-D convolution it reads (B, T, D) in place, as channels-last, with no transposes.
        self.depthwise = nn.Conv2d(
            width, width, (kernel, 1), padding=(kernel // 2, 0), groups=width
        )
        self.norm = nn.LayerNorm(width)
        self.contract = nn.Linear(width, width)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        hidden = F.glu(self.expand(hidden))
        hidden = hidden * valid[:, :, None].to(hidden.dtype)
        hidden = self.depthwise(hidden[:, :, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.contract(F.silu(self.norm(hidden.squeeze(2))))


class Residual(nn.Module):
    def __init__(self, module: nn.Module, settings: EncoderSettings, weight: float = 1.0) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(settings.width)
        self.module = module
        self.dropout = Dropout(settings.dropout)
        self.weight = weight

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        branch = self.dropout(self.module(self.norm(hidden), valid))
        return torch.add(hidden, branch, alpha=self.weight)


class Block(nn.Module):
    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        width, share = settings.width, 0.5 if settings.macaron else 1.0
        self.branches = nn.ModuleList()
        if settings.macaron:
            self.branches.append(
                Residual(FeedForward(width, settings.feed_forward), settings, share)
            )
        if settings.heads:
            self.branches.append(Residual(SelfAttention(width, settings.heads), settings))
        self.branches.append(Residual(Convolution(width, settings.kernel), settings))
        self.branches.append(Residual(FeedForward(width, settings.feed_forward), settings, share))
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        for branch in self.branches:
            hidden = branch(hidden, valid)
        return self.norm(hidden)


class ConformerEncoder(nn.Module):
    def __init__(self, bins: int, settings: EncoderSettings) -> None:
        super().__init__()
        self.subsampling = Subsampling(bins, settings)
        self.norm = nn.LayerNorm(settings.width)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))

    def compilable(self) -> list[nn.Module]:
        """Those alike are compiled only once. A convolution would be, anew, for every shape."""
        branches = (module for module in self.modules() if isinstance(module, Residual))
        return [branch for branch in branches if not isinstance(branch.module, Convolution)]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + self.subsampling.factor - 1) // self.subsampling.factor

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Zero-padded features (B, frames, bins) to (B, T, D), with the new lengths."""
        # The residual stream stays in the weights' precision; only the branches are autocast.
        hidden = self.norm(self.subsampling(features).to(self.norm.weight.dtype))
        lengths = self.output_lengths(lengths)
        valid = valid_frames(lengths, hidden.size(1), hidden.device)
        for block in self.blocks:
            hidden = block(hidden, valid)
        return hidden, lengths
