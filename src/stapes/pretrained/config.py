"""Settings of a pretrained encoder."""

from __future__ import annotations

import builtins
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn, Self

from pydantic import Field, PrivateAttr

from stapes.config import NamesPublished
from stapes.errors import StapesError
from stapes.nn.encoders.config import EncoderSettings, Share
from stapes.pretrained.architectures import ARCHITECTURES
from stapes.pretrained.base import Base

if TYPE_CHECKING:
    from stapes.pretrained.encoder import PretrainedEncoder
    from stapes.pretrained.new_layers import NewLayers


class PretrainedEncoderSettings(EncoderSettings):
    type: Literal["pretrained"] = "pretrained"
    """The encoder of a published model, which takes the waveform and computes its own features."""
    pretrained: Annotated[str, NamesPublished()] = ""
    """The model whose encoder is used: a name on the Hugging Face hub, which may end in
    `@REVISION`, a folder in that format, or the bundle of one of your own ASR models."""
    trained_layers: Annotated[int, Field(ge=0)] | Literal["all"] = "all"
    """Train only this many of the top layers. Everything below them is frozen, and uses no dropout
    and no masks. With `all`, only the convolutions before the layers are frozen."""
    store_frozen: bool = False
    """Run the frozen part once, and store its outputs like features. An epoch then costs only the
    layers that train, but the waveform cannot be augmented."""
    new_layers: Annotated[int, Field(ge=0)] | Literal["auto"] = 0
    """Add this many new Transformer layers, the module `new_layers`, between the encoder and the
    heads. `auto` is none if the model has a CTC head, and otherwise 2."""
    dropout: Share = 0.1
    """Dropout on the output of each module of the layers that train."""
    time_masks: Share = 0.05
    """SpecAugment on the input of the lowest layer that trains: about this share of the frames is
    masked, in spans of 200 ms."""
    channel_masks: Share = 0
    """The same for its channels, in spans of a sixteenth of the width."""
    gradient_checkpointing: bool = False
    """Keep only each layer's input, and compute the rest again in the backward pass. That saves
    most of the activations' memory, for about a third more time."""

    _base: Base | None = PrivateAttr(None)

    def bound_to(self, base: Base) -> Self:
        """A copy that knows its model's files, and so can be built. `Blueprint` makes it."""
        bound = self.model_copy()
        bound._base = base
        return bound

    @property
    def takes_waveform(self) -> bool:
        return True

    @property
    def attends(self) -> bool:
        return True

    def refuse_in(self, family: str) -> NoReturn:
        """Raise the StapesError of a family that cannot take a pretrained encoder."""
        raise StapesError(
            f"model.encoder.type: the family {family} takes no pretrained encoder. Use the recipe "
            "ctc_pretrained or rnnt_pretrained, or another type."
        )

    def why_not_streamable(self) -> str:
        return "a pretrained encoder reads whole utterances. Train another model.encoder.type"

    def build(self, input_size: int) -> PretrainedEncoder:
        from stapes.pretrained.weights import skipping_initialisation

        assert self._base, "build the model through its Blueprint"
        with skipping_initialisation():
            return self._encoder_class(self._base, self)

    def build_new_layers(self, width: int) -> NewLayers | None:
        from stapes.pretrained.new_layers import NewLayers

        assert self._base, "build the model through its Blueprint"
        usual = 0 if self._base.has_ctc_head else 2
        count = usual if self.new_layers == "auto" else self.new_layers
        return NewLayers(width, count, self.dropout) if count else None

    def fewest_inputs(self, outputs: int) -> int:
        assert self._base, "build the model through its Blueprint"
        return self._encoder_class.fewest_samples(self._base, outputs)

    @property
    def _encoder_class(self) -> builtins.type[PretrainedEncoder]:
        assert self._base
        return resolve_name(ARCHITECTURES[self._base.model_type].encoder)
