"""Settings of the shared network blocks."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings


class SpliceSettings(Settings):
    """After CMVN and augmentation. To stack three frames: `after: 2, every: 3`."""

    before: int = Field(0, ge=0, le=50)
    """Join this many earlier frames to each frame."""
    after: int = Field(0, ge=0, le=50)
    """Join this many later frames to each frame."""
    every: int = Field(1, ge=1, le=50)
    """Then keep one frame in this many."""

    @property
    def width(self) -> int:
        return self.before + 1 + self.after


class EncoderSettings(Settings):
    """A Conformer behind a convolutional front end."""

    subsampling: Literal[2, 4, 8] = 4
    """Feature frames per encoder frame."""
    pool_bins: int = Field(1, ge=1, le=8)
    """Average this many neighbouring mel bins first. That blurs the harmonics of the pitch, which
    a small corpus cannot teach the model to ignore, and makes the front end cheaper."""
    channels: int = Field(32, ge=4)
    """Channels of the last front-end convolution; each has twice those of the one before."""
    width: int = Field(144, ge=2)
    """Width of the blocks."""
    layers: int = Field(4, ge=1)
    """Number of blocks."""
    heads: int = Field(4, ge=0)
    """Self-attention heads. With 0 the blocks are purely convolutional."""
    feed_forward: int = Field(576, ge=1)
    """Inner width of the feed-forward modules."""
    macaron: bool = True
    """Two half-weight feed-forward modules in a block, as in the Conformer paper, or one."""
    kernel: int = Field(15, ge=1)
    """Size of the depthwise convolution, in encoder frames; odd."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on each module's output."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel % 2 == 0:
            raise ValueError(f"model.encoder.kernel is {self.kernel}. Make it odd.")
        if self.heads and self.width % (2 * self.heads):
            raise ValueError(
                f"model.encoder.width is {self.width}. Make it a multiple of {2 * self.heads}, "
                "so that each head has an even share."
            )
        return self
