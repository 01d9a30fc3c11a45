"""What all pretrained encoders share: frozen lower layers, masking, and gradient checkpointing.

Shapes: B utterances, S samples, T encoder frames, D the encoder's width.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stapes.errors import StapesError
from stapes.nn.encoders.base import Encoder
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.weights import PublishedWeights

SAMPLE_RATE = 16000  # of every architecture that is supported
MASK_SECONDS, CHANNEL_SPANS = 0.2, 16


class PretrainedEncoder(Encoder, ABC):
    """A published encoder: a stem from the waveform to frames, a stack of layers, and a last step.

    A subclass is constructed from the `Base` and the settings, and ends by calling `set_up`. Its
    weights are not initialised until `load` has run. An utterance's output must not depend on its
    padding, or on the rest of its batch.

    Attributes:
        layers: The stack. A layer is called with the frames (B, T, D), and then with what
            `layer_arguments` returns.
        frozen_layers: The number of lower layers that do not train.
    """

    layers: nn.ModuleList

    def __init__(self, base: Base, settings: PretrainedEncoderSettings) -> None:
        super().__init__()
        self.settings = settings

    @classmethod
    @abstractmethod
    def fewest_samples(cls, base: Base, frames: int) -> int:
        """The fewest samples that give this many frames, for 1 or more."""

    @abstractmethod
    def output_lengths(self, lengths: Tensor) -> Tensor:
        """The frames (B,) that these numbers of samples give."""

    @abstractmethod
    def load(self, weights: PublishedWeights) -> None:
        """Fill all its weights from the checkpoint."""

    @abstractmethod
    def stem(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's input (B, T, D) and its lengths, from waveforms (B, S) and theirs."""

    @abstractmethod
    def layer_arguments(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor | None, ...]:
        """What every layer takes besides the frames, such as a padding mask and positions."""

    @abstractmethod
    def top_modules(self) -> list[nn.Module]:
        """The modules that `finish` uses. They train, unless no layer does."""

    def finish(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's output and its lengths, from the last layer's output and the stem's."""
        for module in self.top_modules():
            hidden = module(hidden)
        return hidden, lengths

    def set_up(self, width: int, factor: int, stem_factor: int = 0) -> None:
        """Record its width and its samples for each frame, and freeze what does not train.

        `stem_factor` is the samples for each of the stem's frames, if later layers subsample.
        """
        self.width, self.factor, self.stem_factor = width, factor, stem_factor or factor
        depth, trained = len(self.layers), self.settings.trained_layers
        if trained != "all" and trained > depth:
            raise StapesError(
                f"model.encoder.trained_layers is {trained}, and this encoder has {depth} layers. "
                "Lower it, or set it to all."
            )
        self.frozen_layers = 0 if trained == "all" else depth - trained
        self.requires_grad_(False)
        for module in self._trained_modules():
            module.requires_grad_(True)

    def _trained_modules(self) -> Iterator[nn.Module]:
        if self.frozen_layers < len(self.layers):
            yield from self.layers[self.frozen_layers :]
            yield from self.top_modules()

    def train(self, mode: bool = True) -> Self:
        """The frozen part stays in evaluation mode."""
        super().train(False)
        self.training = mode
        for module in self._trained_modules():
            module.train(mode)
        return self

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Encode waveforms (B, S, 1), or go on from stored outputs (B, T, D) of `frozen_part`."""
        hidden = features
        if features.size(2) == 1:
            hidden, lengths = self.frozen_part(features[:, :, 0], lengths)
        hidden = self.through_trained_layers(hidden, self.layer_arguments(hidden, lengths))
        return [self.finish(hidden, lengths)]

    def through_trained_layers(self, hidden: Tensor, arguments: Sequence[Tensor | None]) -> Tensor:
        """Mask frames (B, T, D) if it is training, and run the layers above the frozen ones."""
        if self.training:
            hidden = self._masked(hidden)
        recomputes = self.settings.gradient_checkpointing and self.training
        for layer in self.layers[self.frozen_layers :]:
            if recomputes:  # reentrant checkpointing would need an input that has a gradient
                hidden = checkpoint(layer, hidden, *arguments, use_reentrant=False)
            else:
                hidden = layer(hidden, *arguments)
        return hidden

    @torch.no_grad()
    def frozen_part(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The input (B, T, D) of the lowest layer that trains, and its lengths (B,)."""
        hidden, lengths = self.stem(waveforms, lengths)
        if self.frozen_layers:
            arguments = self.layer_arguments(hidden, lengths)
            for layer in self.layers[: self.frozen_layers]:
                hidden = layer(hidden, *arguments)
        return hidden, lengths

    def _masked(self, hidden: Tensor) -> Tensor:
        """SpecAugment, from torch's generator, which the trainer seeds for each step."""
        batch, frames, width = hidden.shape
        if share := self.settings.time_masks:
            span = max(1, round(MASK_SECONDS * SAMPLE_RATE / self.stem_factor))
            hidden = hidden.masked_fill(_spans(batch, frames, span, share, hidden)[:, :, None], 0)
        if share := self.settings.channel_masks:
            span = max(1, width // CHANNEL_SPANS)
            hidden = hidden.masked_fill(_spans(batch, width, span, share, hidden)[:, None], 0)
        return hidden

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in super().hidden_matrices() if weight.requires_grad]

    def layer_stack(self) -> list[nn.Module]:
        return list(self.layers)  # the stem never trains

    def compilable(self) -> list[nn.Module]:
        return list(self.layers[self.frozen_layers :])


def _spans(batch: int, size: int, span: int, share: float, like: Tensor) -> Tensor:
    """A random mask (batch, size) of spans, which would cover `share` if none overlapped."""
    starts = torch.rand(batch, 1, size + span - 1, device=like.device) < share / span
    return nn.functional.max_pool1d(starts.float(), span, 1)[:, 0].bool()


def pretrained_encoder_in(model: nn.Module) -> PretrainedEncoder | None:
    """The model's pretrained encoder, however deep in it. None if it has none."""
    return next((part for part in model.modules() if isinstance(part, PretrainedEncoder)), None)
