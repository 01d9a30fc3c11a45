"""The bundle: a trained model and everything needed to use it, in one movable folder."""

from stapes.bundle.audio import AudioMethods
from stapes.bundle.recognising import RecognitionMethods
from stapes.bundle.text import TextMethods
from stapes.bundle.translating import TranslationMethods
from stapes.bundle.writing import write_bundle

__all__ = ["Bundle", "write_bundle"]


class Bundle(RecognitionMethods, TranslationMethods, TextMethods, AudioMethods):
    """A trained model of any family, with its recipe, tokenizer and CMVN statistics.

    Open one with `Bundle.load`. Each method serves one kind of model, such as ASR or TTS, and
    raises `StapesError` for any other kind.

    A method's `**changes` are settings of the `decode` section, such as `beam=4`. They change the
    search that the bundle carries, for that call only.

    Attributes:
        blueprint: The recipe, the tokenizer and the CMVN statistics.
        builder: The family's builder, which holds the network.
        provenance: What was recorded about the training run.
    """
