"""Settings that the families which make audio share."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from stapes.config import ANY_RECOGNISER, NamesModel, Settings
from stapes.errors import StapesError
from stapes.search.config import DecodingSettings
from stapes.spans import Ramp

# Frames are predicted after global CMVN, from audio as it was recorded.
NOT_FOR_FRAMES = ("augment", "cmvn.scope", "cmvn.utterance_mean")


class FrameDecoderSettings(Settings):
    frames_per_step: int = Field(1, ge=1, le=16)
    """Frames that each step predicts. More learn the alignment sooner, and run faster."""
    prenet: int = Field(256, ge=1)
    """Width of the two layers that read the frame before."""
    prenet_dropout: float = Field(0.5, ge=0, lt=1)
    """Their dropout, which stays on in synthesis."""
    width: int = Field(1024, ge=1)
    """Width of the attention cell and of the decoder cell."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on the output of each cell."""
    attention: int = Field(128, ge=1)
    """Width of the attention."""
    filters: int = Field(32, ge=1)
    """Filters over the attention's last weights, and over their sum so far."""
    reach: int = Field(15, ge=0)
    """Positions that those filters see on each side."""
    postnet: int = Field(512, ge=1)
    """Width of the convolutions that refine the frames."""
    postnet_layers: int = Field(5, ge=1)
    """Their number."""
    postnet_dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout after each."""

    def idle(self) -> dict[str, str]:
        """Its settings that the others leave without effect, each with the reason."""
        if self.postnet_layers > 1:
            return {}
        reason = "a single layer has no inner width. Remove it, or raise postnet_layers."
        return {"model.decoder.postnet": reason}


class VoicedSettings(Settings):
    voice_width: int = Field(0, ge=0)
    """Width of the embedding of each speaker or accent in `vocab.voices`; 0 for none."""


class FrameLossSettings(Settings):
    gate_weight: float = Field(1, gt=0)
    """Weight of an utterance's last step in the gate's loss, where each other step has 1."""
    guidance_weight: float = Field(0, ge=0)
    """Weight of guided attention: a penalty on looking far from the diagonal."""
    guidance_width: float = Field(0.4, gt=0)
    """The width of that diagonal, as a share of the utterance."""
    drop_frames: Ramp = Ramp()
    """The chance that the decoder reads the corpus's mean in place of a true frame."""
    own_frames: Ramp = Ramp()
    """The chance that a step reads the decoder's own last frame, and is not teacher-forced."""
    forced_frames: int = Field(0, ge=0)
    """This many first frames are always teacher-forced."""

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
    """What the `decode` section of every model that makes audio has."""

    seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds all that is random, so the same input gives the same audio."""
    recogniser: Annotated[
        str, NamesModel((ANY_RECOGNISER,), same_features=False, same_tokens=False)
    ] = ""
    """Also measure the word error rate of this recogniser on the audio: a recipe, which is built
    first on the same corpus, or a bundle."""


class VocodingSettings(AudioSettings):
    griffin_lim: bool = False
    """Use Griffin-Lim, even though there is a vocoder."""
    iterations: int = Field(60, ge=0)
    """Of Griffin-Lim."""
    sigma: float = Field(0.6, ge=0)
    """The deviation of the noise from which WaveGlow starts, once it is trained. Changing it does
    not train again, so validation during training has WaveGlow's `model.validation.sigma`."""


class SpeakingSettings(VocodingSettings):
    vocoder: Annotated[str, NamesModel(("waveglow",), same_tokens=False)] = ""
    """A WaveGlow with the same features: a recipe, which is built first, or a bundle. Without one,
    Griffin-Lim makes the audio."""
    gate_threshold: float = Field(0.5, gt=0, lt=1)
    """The decoder stops once its gate gives a higher probability."""


def check_vocoding(recipe: Any, has_vocoder: bool) -> None:
    if recipe.features.type != "tacotron":
        raise StapesError(
            f"speech cannot be made from features of the type {recipe.features.type}. Set "
            "features.type=tacotron and features.preemphasis=0."
        )
    searches = [recipe.decode, *recipe.decode.variants().values()]
    vocoded = [has_vocoder and not search.griffin_lim for search in searches]
    for key, used, remedy in (
        ("griffin_lim", has_vocoder, "without a vocoder"),
        ("sigma", any(vocoded), "with Griffin-Lim"),
        ("iterations", not all(vocoded), "with a vocoder"),
    ):
        if not used and any(own.is_unusual(key) for own in searches):
            raise StapesError(f"decode.{key} does nothing {remedy}. Remove it.")


def check_voices(recipe: Any) -> None:
    if bool(recipe.model.voice_width) != (recipe.vocab.voices != "none"):
        raise StapesError(
            "model.voice_width embeds the voices that vocab.voices lists. Set both, such as "
            "model.voice_width=32 vocab.voices=speaker, or neither."
        )


def check_speaking(recipe: Any) -> None:
    check_vocoding(recipe, bool(recipe.decode.vocoder))
    check_voices(recipe)
    if recipe.train.metric.endswith(("peak", "diagonality")):
        raise StapesError(
            f"a lower {recipe.train.metric} is no better. Set train.metric to loss or free_loss."
        )
