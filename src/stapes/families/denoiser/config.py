"""The denoiser's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from stapes.batching.config import AugmentSettings
from stapes.batching.libraries import folder_digest
from stapes.config import Settings
from stapes.errors import StapesError
from stapes.families import NO_PICTURES, NOT_FOR_SEGMENTS
from stapes.spans import Span
from stapes.synthesis.config import AudioSettings

METRIC = "si_sdr"
# The augmentations that leave the clean speech as the right answer.
CORRUPTIONS = ("reverb", "noise", "babble", "steady", "lowest_rate", "a_law", "mu_law", "codec")
MILESTONES = {"postnet_after": (), "adversary_after": ("fidelity_weight", "adversary_weight")}


class DiscriminatorSettings(Settings):
    widest: int = Field(1024, ge=16, multiple_of=16)
    """The most channels in a waveform discriminator."""
    copies: int = Field(3, ge=1)
    """Waveform discriminators, each at half the rate of the one before."""
    spectral: int = Field(32, ge=1)
    """Channels of the spectral discriminator."""


class ModelSettings(Settings):
    sample_rate: int = Field(48000, ge=4000, le=192000)
    """Audio is resampled to this rate, in Hz."""
    group: int = Field(1, ge=1, le=256)
    """Samples that are folded into channels, which is that many times faster."""
    width: int = Field(128, ge=1)
    """Width of the WaveNet and of the postnet."""
    layers: int = Field(11, ge=1, le=16)
    """Layers in each of the WaveNet's stacks, whose dilations double."""
    stacks: int = Field(2, ge=1)
    """Number of stacks."""
    postnet_layers: int = Field(12, ge=1)
    """Layers of the postnet."""
    postnet_kernel: int = Field(32, ge=1)
    """Their kernel."""
    level_seconds: float = Field(0, ge=0, le=10)
    """Divide the input by its level over this long, and multiply the output by it, so that loud and
    quiet recordings look alike; 0 for no such step."""
    residual: bool = False
    """Predict what to add to the input, and not the output itself."""
    discriminator: DiscriminatorSettings = DiscriminatorSettings()

    @property
    def window(self) -> int:
        """Samples in the longest of the three spectral windows: 50 ms."""
        return 16 * round(self.sample_rate / 320)


class LossSettings(Settings):
    postnet_after: Span = 0.4
    """When the postnet joins: a share of the run, or such as `6epochs` or `5000steps`."""
    adversary_after: Span = 0.8
    """When the discriminators join, likewise."""
    waveform_weight: float = Field(1, ge=0)
    """Weight of the waveform's L1 loss, where that of the log spectra has 1."""
    fidelity_weight: float = Field(0, ge=0)
    """Multiplies both L1 losses once the discriminators have joined."""
    adversary_weight: float = Field(1, gt=0)
    """Weight of the generator's loss for misleading them."""


class DecodeSettings(AudioSettings):
    noise: str = ""
    """A folder of recorded noise for the dev and test sets, which training should not have heard.
    Without one, they get white noise."""
    snr_db: tuple[float, float] = (0, 10)
    """Range of their signal-to-noise ratio."""

    def file_digests(self) -> list[str]:
        searches = (self, *self.variants().values())
        return [folder_digest(search.noise, "decode.noise") for search in searches]


def unused(model: ModelSettings) -> Sequence[str]:
    others = (f"augment.{name}" for name in AugmentSettings.model_fields if name not in CORRUPTIONS)
    return *NOT_FOR_SEGMENTS, "features", "cmvn", "vocab", *others


def idle(recipe: Any) -> Mapping[str, str]:
    return NO_PICTURES


def check(recipe: Any) -> None:
    recipe.decode.variants()
    if not recipe.augment.needs_waveform:
        raise StapesError(
            "a denoiser needs something to remove. Set augment.noise.folder, or "
            "augment.steady.chance=1."
        )
