"""A family that shares none of the usual assumptions: waveforms, no CMVN, and the blank last."""

from other_tokenizers import BlankLast

from stapes.families.base import RecogniserFamily
from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.nn.encoders.config import EncoderSettings
from stapes.search.config import SearchSettings


class SampleEncoderSettings(EncoderSettings):
    type: str = "samples"
    hop: int = 320
    width: int = 64

    def fewest_inputs(self, outputs):
        return (outputs - 1) * self.hop + 1

    def build(self, input_size):
        from .builder import SampleEncoder

        return SampleEncoder(input_size, self)


class ModelSettings(SpeechModelSettings):
    sample_rate: int = 8000


class RawCtc(RecogniserFamily[ModelSettings, CtcLossSettings, SearchSettings]):
    input = "waveform"

    @property
    def sample_rate(self):
        return self.model.sample_rate

    def tokenizer(self, vocabulary):
        return BlankLast(vocabulary)

    def fewest_frames(self, tokens):
        return self.model.fewest_frames(ctc_frames(tokens))

    def build(self, materials):
        from .builder import Builder

        return Builder(self, materials)


class Unscripted(RawCtc):
    """Takes features as they are, and its code is not for TorchScript."""

    input = "features"
    input_stages = ("features", "vocab")
    export_formats = ()
    sample_rate = 16000


FAMILIES = {"raw_ctc": RawCtc, "unscripted": Unscripted}
ENCODERS = {"samples": SampleEncoderSettings}
