"""What the declarations of the families that make speech from mel frames share."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from typing_extensions import TypeVar

from stapes.batching.config import UtteranceBatchSettings
from stapes.families.base import INPUT_STAGES, Family
from stapes.synthesis.config import (
    FrameLossSettings,
    SpeakingSettings,
    VoicedSettings,
    check_vocoding,
    check_voices,
)

Model = TypeVar("Model", bound=VoicedSettings)
Loss = TypeVar("Loss", bound=FrameLossSettings)
Decode = TypeVar("Decode", bound=SpeakingSettings)


class FrameDecoderFamily(Family[Model, Loss, Decode, UtteranceBatchSettings]):
    """A model that ends in Tacotron2's decoder of mel frames.

    It predicts frames after global CMVN, of the audio as it was recorded.
    """

    output = "speech"
    metric = "mcd"
    input_stages = INPUT_STAGES
    augmentations = ()
    plots_attention = True
    diagnostic_metrics = ("peak", "diagonality", "free_peak", "free_diagonality")
    milestones: ClassVar[Mapping[str, Sequence[str]]] = {"own_frames": ("forced_frames",)}

    def check(self) -> None:
        check_vocoding(self.features, self.decode, has_vocoder=bool(self.decode.vocoder))
        check_voices(self.model, self.vocab)
        self.refuse("cmvn.scope", "cmvn.utterance_mean")
