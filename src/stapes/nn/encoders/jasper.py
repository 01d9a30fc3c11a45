"""Jasper (Li et al., 2019).

Shapes: B utterances, T frames, C channels.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.batch_norm import MaskedBatchNorm
from stapes.nn.convolution import as_frames, as_image
from stapes.nn.dropout import Dropout
from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import JasperSettings, Unit
from stapes.nn.padding import valid_frames


class NormedConvolution(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        padding = (kernel // 2 * dilation, 0)
        self.convolution = nn.Conv2d(
            inputs, outputs, (kernel, 1), (stride, 1), padding, (dilation, 1), bias=False
        )
        nn.init.xavier_uniform_(self.convolution.weight)
        self.norm = MaskedBatchNorm(outputs, eps=1e-3)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        """(B, T, C) with zeros for padding. `valid` marks the output's frames."""
        return self.norm(as_frames(self.convolution(as_image(hidden))), valid)


class Layer(nn.Module):
    def __init__(self, inputs: int, unit: Unit, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.normed = NormedConvolution(inputs, unit[0], unit[1], stride, dilation)
        self.dropout = Dropout(unit[2])

    def forward(self, hidden: Tensor, valid: Tensor, residual: Tensor | None = None) -> Tensor:
        """The output has zeros for padding again."""
        hidden = self.normed(hidden, valid)
        if residual is not None:
            hidden = hidden + residual
        return self.dropout(F.relu(hidden) * valid[:, :, None].to(hidden.dtype))


class Block(nn.Module):
    def __init__(self, sources: list[int], unit: Unit, repeat: int) -> None:
        """`sources` has the channels of each output that it joins. The last is also its input."""
        super().__init__()
        inputs = [sources[-1], *[unit[0]] * (repeat - 1)]
        self.layers = nn.ModuleList(Layer(channels, unit) for channels in inputs)
        self.residuals = nn.ModuleList(NormedConvolution(each, unit[0], 1) for each in sources)

    def forward(self, sources: list[Tensor], valid: Tensor) -> Tensor:
        joined = [path(sources[at], valid) for at, path in enumerate(self.residuals)]
        hidden, residual = sources[-1], torch.stack(joined).sum(0)
        for at, layer in enumerate(self.layers):
            hidden = layer(hidden, valid, residual if at == len(self.layers) - 1 else None)
        return hidden


class JasperEncoder(Encoder):
    def __init__(self, bins: int, settings: JasperSettings) -> None:
        super().__init__()
        self.factor, self.dense = settings.subsampling, settings.dense
        self.prologue = Layer(bins, settings.prologue, stride=self.factor)
        self.blocks, self.epilogue = nn.ModuleList(), nn.ModuleList()
        widths = [settings.prologue[0]]
        for unit in settings.blocks:
            self.blocks.append(Block(widths if self.dense else widths[-1:], unit, settings.repeat))
            widths.append(unit[0])
        for at, unit in enumerate(settings.epilogue):
            self.epilogue.append(Layer(widths[-1], unit, dilation=2 if at == 0 else 1))
            widths.append(unit[0])
        self.width = widths[-1]

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        lengths = self.output_lengths(lengths)
        valid = valid_frames(lengths, (features.size(1) - 1) // self.factor + 1, features.device)
        outputs = [self.prologue(features, valid)]
        for block in self.blocks:
            outputs.append(block(outputs if self.dense else outputs[-1:], valid))
        hidden = outputs[-1]
        for layer in self.epilogue:
            hidden = layer(hidden, valid)
        return hidden, lengths

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.parameters() if weight.dim() > 1]

    def compilable(self) -> list[nn.Module]:
        """A convolution would be compiled anew for every shape."""
        return [module for module in self.modules() if isinstance(module, MaskedBatchNorm)]
