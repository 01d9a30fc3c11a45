"""The denoiser family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from stapes.batching.config import SegmentBatchSettings
from stapes.config import Settings
from stapes.config.spans import Span
from stapes.families.base import Family
from stapes.synthesis.config import EnhancementSettings

if TYPE_CHECKING:
    from stapes.families.building import Builder, Materials


class DiscriminatorSettings(Settings):
    widest: int = Field(1024, ge=16, multiple_of=16)
    """The most channels in any layer of a waveform discriminator."""
    copies: int = Field(3, ge=1)
    """Scales of the multi-scale discriminator: the number of waveform discriminators, each at half
    the sample rate of the one before."""
    spectral: int = Field(32, ge=1)
    """Channels of the spectrogram discriminator."""


class ModelSettings(Settings):
    sample_rate: int = Field(48000, ge=4000, le=192000)
    """Audio is resampled to this rate, in Hz."""
    group: int = Field(1, ge=1, le=256)
    """The number of consecutive samples that are squeezed into channels. The generator then runs
    that many times faster."""
    width: int = Field(128, ge=1)
    """Channels of the generator's WaveNet and postnet."""
    layers: int = Field(11, ge=1, le=16)
    """Layers in each of the WaveNet's stacks. The dilation doubles from one layer to the next."""
    stacks: int = Field(2, ge=1)
    """Number of stacks (dilation cycles) in the WaveNet."""
    postnet_layers: int = Field(12, ge=1)
    """Number of convolutional layers in the postnet."""
    postnet_kernel: int = Field(32, ge=1)
    """Kernel size of the postnet's convolutions."""
    level_seconds: float = Field(0, ge=0, le=10)
    """Level normalisation: divide the input by its RMS in a sliding window of this many seconds,
    and multiply the output by the same, so that loud and quiet recordings look alike. 0 turns it
    off."""
    residual: bool = False
    """Predict a residual that is added to the input, and not the clean waveform itself."""
    discriminator: DiscriminatorSettings = DiscriminatorSettings()

    @property
    def window(self) -> int:
        """Samples in the longest of the three STFT windows, which is about 50 ms."""
        return 16 * round(self.sample_rate / 320)


class LossSettings(Settings):
    postnet_after: Span = 0.4
    """When the postnet starts training: a fraction of the run, or a span such as `6epochs` or
    `5000steps`."""
    adversary_after: Span = 0.8
    """When adversarial (GAN) training starts: a fraction of the run, or a span such as `6epochs` or
    `5000steps`."""
    waveform_weight: float = Field(1, ge=0)
    """Weight of the waveform's L1 loss. The reconstruction loss is `multi-resolution STFT L1 +
    waveform_weight × waveform L1`, where the first compares log magnitudes."""
    fidelity_weight: float = Field(0, ge=0)
    """Weight of the reconstruction loss once adversarial training has started. The generator's loss
    is then `adversary_weight × adversarial + fidelity_weight × reconstruction`."""
    adversary_weight: float = Field(1, gt=0)
    """Weight of the generator's adversarial (GAN) loss. See `fidelity_weight` for the formula."""


class DenoiserFamily(
    Family[ModelSettings, LossSettings, EnhancementSettings, SegmentBatchSettings]
):
    """Speech enhancement with a WaveNet and adversarial training."""

    input = "waveform"
    output = "clean_speech"
    metric = "si_sdr"
    input_stages = ()
    # Only the augmentations after which the clean speech is still the right target.
    augmentations = (
        "reverb",
        "noise",
        "babble",
        "steady",
        "lowest_rate",
        "a_law",
        "mu_law",
        "codec",
    )
    milestones: ClassVar[Mapping[str, Sequence[str]]] = {
        "postnet_after": (),
        "adversary_after": ("fidelity_weight", "adversary_weight"),
    }

    @property
    def sample_rate(self) -> int:
        return self.model.sample_rate

    def build(self, materials: Materials) -> Builder[EnhancementSettings]:
        from stapes.families.denoiser.builder import DenoiserBuilder

        return DenoiserBuilder(self, materials)
