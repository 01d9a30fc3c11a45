"""From waveforms to features, of the type that a recipe names."""

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank
from stapes.audio.mfcc import Mfcc
from stapes.audio.nvidia_mel import NvidiaMel
from stapes.audio.tacotron_mel import TacotronMel


def build_front_end(settings: FeatureSettings) -> Fbank | NvidiaMel | TacotronMel:
    """A module from a list of waveforms to padded features and their lengths."""
    kinds = {"fbank": Fbank, "mfcc": Mfcc, "nvidia": NvidiaMel, "tacotron": TacotronMel}
    return kinds[settings.type](settings)  # type: ignore[return-value]
