"""The architectures that can be loaded, by the `model_type` in a model's config.json."""

from collections.abc import Mapping
from typing import NamedTuple


class Architecture(NamedTuple):
    """How Stapes runs the models of one type.

    Attributes:
        encoder: Its subclass of `PretrainedEncoder`, as `module:Class`.
        whole: For each of transformers' classes that can transcribe, the settings of a recipe that
            runs it as it was published. `MODEL` stands for the model's name.
    """

    encoder: str
    whole: Mapping[str, str]


OWN_BUNDLE = "stapes"  # the type that stands for one of our own bundles
WHOLE_CTC = (
    "family=ctc model.encoder.type=pretrained model.encoder.pretrained=MODEL "
    "model.tokenizer=published decode.beam=1"
)
WHOLE_PARAKEET = "family=parakeet model.pretrained=MODEL decode.beam=1"
WHOLE_WHISPER = "family=whisper model.pretrained=MODEL decode.beam=1"

ARCHITECTURES: dict[str, Architecture] = {
    "wav2vec2": Architecture("stapes.pretrained.wav2vec2:Wav2Vec2", {"Wav2Vec2ForCTC": WHOLE_CTC}),
    "hubert": Architecture("stapes.pretrained.wav2vec2:Wav2Vec2", {"HubertForCTC": WHOLE_CTC}),
    "wavlm": Architecture("stapes.pretrained.wavlm:WavLM", {"WavLMForCTC": WHOLE_CTC}),
    "wav2vec2-bert": Architecture(
        "stapes.pretrained.w2v_bert:W2vBert", {"Wav2Vec2BertForCTC": WHOLE_CTC}
    ),
    OWN_BUNDLE: Architecture("stapes.pretrained.own_encoder:OwnEncoder", {}),
    "parakeet_ctc": Architecture(
        "stapes.pretrained.parakeet:FastConformer", {"ParakeetForCTC": WHOLE_CTC}
    ),
    "whisper": Architecture(
        "stapes.pretrained.whisper:WhisperEncoder",
        {"WhisperForConditionalGeneration": WHOLE_WHISPER},
    ),
    "parakeet_rnnt": Architecture(
        "stapes.pretrained.parakeet:FastConformer", {"ParakeetForRNNT": WHOLE_PARAKEET}
    ),
    "parakeet_tdt": Architecture(
        "stapes.pretrained.parakeet:FastConformer", {"ParakeetForTDT": WHOLE_PARAKEET}
    ),
}
