"""The sizes of a Transformer, wherever it is used."""

from typing import Self

from pydantic import Field, model_validator

from stapes.config import Settings


class StackSettings(Settings):
    """The sizes of a stack of Transformer layers."""

    width: int = Field(144, ge=2)
    """Width of the layers (the model dimension, d_model)."""
    layers: int = Field(2, ge=1)
    """Number of layers."""
    heads: int = Field(4, ge=1)
    """Attention heads."""
    feed_forward: int = Field(576, ge=1)
    """Inner width of the feed-forward modules."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on each module's output."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"a Transformer's width is {self.width}. Make it a multiple of {2 * self.heads}, "
                "so that each head has an even share."
            )
        return self
