"""From waveforms to features, of the type that a recipe names."""

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank
from stapes.audio.mfcc import Mfcc
from stapes.audio.nvidia_mel import NvidiaMel


def build_front_end(settings: FeatureSettings) -> Fbank | NvidiaMel:
    """A module from a list of waveforms to padded features and their lengths."""
    if settings.type == "nvidia":
        return NvidiaMel(settings)
    return Mfcc(settings) if settings.type == "mfcc" else Fbank(settings)
