"""From waveforms to features, of the type that a recipe names."""

from torch import nn

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank
from stapes.audio.mfcc import Mfcc
from stapes.audio.nvidia_mel import NvidiaMel


def build_front_end(settings: FeatureSettings) -> nn.Module:
    """A module from a list of waveforms to padded features and their lengths."""
    return {"fbank": Fbank, "mfcc": Mfcc, "nvidia": NvidiaMel}[settings.type](settings)
