"""Settings shared by the families that output audio."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stapes.audio.config import FeatureSettings
from stapes.batching.libraries import folder_digest
from stapes.config import Formerly, NamesModel, Settings
from stapes.config.spans import Ramp
from stapes.errors import StapesError
from stapes.search.config import DecodingSettings
from stapes.text.config import VocabSettings


class FrameDecoderSettings(Settings):
    """The sizes of the Tacotron2 decoder, which predicts mel frames."""

    frames_per_step: int = Field(1, ge=1, le=16)
    """The reduction factor: mel frames that each decoder step predicts. With more, the model learns
    the alignment sooner and runs faster."""
    prenet: int = Field(256, ge=1)
    """Width of the prenet, the two layers that read the previous frame."""
    prenet_dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout in the prenet, which stays on during synthesis."""
    width: int = Field(1024, ge=1)
    """Width of the attention LSTM and of the decoder LSTM."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on the output of each of those LSTMs."""
    attention: int = Field(128, ge=1)
    """Width of the location-sensitive attention."""
    filters: int = Field(32, ge=1)
    """Number of location filters, which read the previous and the cumulative attention weights."""
    reach: int = Field(15, ge=0)
    """Positions that a location filter sees on each side. Its kernel size is 2 × `reach` + 1."""
    postnet: int = Field(512, ge=1)
    """Channels of the postnet, the convolutions that refine the predicted frames."""
    postnet_layers: int = Field(5, ge=1)
    """Number of convolutions in the postnet."""
    postnet_dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout after each convolution of the postnet."""

    def idle(self) -> dict[str, str]:
        """Return the settings that have no effect, given the others, each with the reason."""
        if self.postnet_layers > 1:
            return {}
        reason = "a single layer has no inner width. Remove it, or raise postnet_layers."
        return {"model.decoder.postnet": reason}


class VoicedSettings(Settings):
    """The part of a `model` section that makes a model multi-speaker."""

    voice_width: int = Field(0, ge=0)
    """Width of the embedding of each speaker or accent in `vocab.voices`; 0 for none."""


class FrameLossSettings(Settings):
    """The `loss` section of a model with a Tacotron2 decoder."""

    gate_weight: float = Field(1, gt=0)
    """Weight of an utterance's last step in the stop token (gate) loss. Other steps have 1."""
    guidance_weight: float = Field(0, ge=0)
    """Weight of the guided attention loss, which penalises attention far from the diagonal."""
    guidance_width: float = Field(0.4, gt=0)
    """Width of guided attention's diagonal band, as a fraction of the utterance."""
    drop_frames: Ramp = Ramp()
    """The drop frame rate: the probability that the decoder reads the corpus's mean frame in place
    of a ground-truth frame."""
    own_frames: Ramp = Ramp()
    """Scheduled sampling: the probability that a step reads the decoder's own previous frame, and
    is not teacher-forced."""
    forced_frames: int = Field(0, ge=0)
    """Number of frames at the start of an utterance that are always teacher-forced."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if max(self.drop_frames.value, self.own_frames.value) > 1:
            raise ValueError("loss.drop_frames and own_frames are chances. Keep `value` within 1.")
        if self.forced_frames and not self.own_frames.value:
            raise ValueError("every frame is forced already. Set loss.own_frames.value.")
        if self.is_unusual("guidance_width") and not self.guidance_weight:
            raise ValueError("loss.guidance_width needs loss.guidance_weight. Set that.")
        return self


class AudioSettings(DecodingSettings):
    """The `decode` settings of every model that outputs audio."""

    seed: int = Field(0, ge=0, lt=1 << 63)
    """The random seed of generation, so that the same input gives the same audio."""
    recogniser: Annotated[
        str, NamesModel(("recogniser",), same_features=False, same_tokens=False)
    ] = ""
    """An ASR model that transcribes the generated audio, to measure its intelligibility as a WER.
    Name a bundle, or a recipe, which is then trained first on the same corpus."""


class EnhancementSettings(AudioSettings):
    """The `decode` section of a speech enhancement model: how its noisy test sets are made."""

    noise: str = ""
    """A folder of recorded noise to add to the dev and test sets. It should differ from the
    training noise. Without one, a pair's own noisy copy is used, and other speech gets white
    noise."""
    snr_db: tuple[float, float] = (0, 10)
    """Range of the signal-to-noise ratio (SNR) of the noise that is added, in dB."""

    def file_digests(self) -> list[str]:
        """Return a digest of each search's noise folder."""
        searches = (self, *self.variants().values())
        return [folder_digest(search.noise, "decode.noise") for search in searches]


class VocodingSettings(AudioSettings):
    """The `decode` settings that turn mel frames into audio."""

    griffin_lim: bool = False
    """Make the audio with Griffin-Lim in place of the neural vocoder, as a baseline."""
    iterations: int = Field(60, ge=0)
    """Number of Griffin-Lim iterations."""
    sigma: float = Field(0.6, ge=0)
    """Standard deviation of the noise that WaveGlow starts from at inference. Changing it does not
    retrain the model: validation during training uses WaveGlow's `model.validation.sigma`."""


class SpeakingSettings(VocodingSettings):
    """The `decode` settings of a model with a Tacotron2 decoder."""

    vocoder: Annotated[str, NamesModel(("vocoder",), same_tokens=False)] = ""
    """A WaveGlow vocoder with the same features. Name a bundle, or a recipe, which is then trained
    first. Without one, Griffin-Lim makes the audio."""
    gate_threshold: float = Field(0.5, gt=0, lt=1)
    """The decoder stops once the probability of the stop token (the gate) exceeds this."""
    speed: Annotated[float, Field(ge=0.25, le=4), Formerly(1.0)] = 1.0
    """The speaking rate, as a multiple of the model's own. The mel frames are resampled in time,
    so the pitch stays."""


def check_vocoding(features: FeatureSettings, decode: VocodingSettings, has_vocoder: bool) -> None:
    """Raise StapesError for features that cannot be inverted, or a setting that no search uses."""
    if features.type != "tacotron":
        raise StapesError(
            f"speech cannot be made from features of the type {features.type}. Set "
            "features.type=tacotron and features.preemphasis=0."
        )
    searches = [decode, *decode.variants().values()]
    vocoded = [has_vocoder and not search.griffin_lim for search in searches]
    for key, used, remedy in (
        ("griffin_lim", has_vocoder, "without a vocoder"),
        ("sigma", any(vocoded), "with Griffin-Lim"),
        ("iterations", not all(vocoded), "with a vocoder"),
    ):
        if not used and any(search.is_unusual(key) for search in searches):
            raise StapesError(f"decode.{key} does nothing {remedy}. Remove it.")


def check_voices(model: VoicedSettings, vocab: VocabSettings) -> None:
    """Raise StapesError if only one of `model.voice_width` and `vocab.voices` is set."""
    if bool(model.voice_width) != (vocab.voices != "none"):
        raise StapesError(
            "model.voice_width embeds the voices that vocab.voices lists. Set both, such as "
            "model.voice_width=32 vocab.voices=speaker, or neither."
        )
