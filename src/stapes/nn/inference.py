"""What a trained model offers once it is joined with its search or vocoder.

A family's `output` decides which class its `for_inference` returns:

| Output | Class |
|---|---|
| `transcript` | `stapes.recognition.recogniser.Recogniser` |
| `translation` | `Translator` |
| `log_probability` | `TextScorer` |
| `embedding` | `SentenceEncoder` |
| `speech` | `SpeechGenerator` |
| `clean_speech` | `Enhancer` |

A family that exports to TorchScript keeps these modules in the subset of Python that it compiles.
"""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from torch import Tensor, nn

# A sentence's tokens, or a waveform in [-1, 1] as (samples,) or (channels, samples).
Source = TypeVar("Source", list[int], Tensor)


class InferenceModel(nn.Module, ABC):
    """Calling it on one input, a waveform or a list of tokens, gives its answer."""

    def exported_methods(self) -> list[str]:
        """The methods that a TorchScript export offers beside the call itself."""
        return []


class Translator(InferenceModel, Generic[Source]):
    """Machine translation of text, or speech translation."""

    state_size: int
    """The size of what a sentence leaves for the next of its document; 0 without a memory."""

    @abstractmethod
    def translate(self, sentences: list[Source], /, language: str = "") -> list[str]:
        """The best translation of each. A model with a memory takes them for one document."""

    @abstractmethod
    def nbest_in_turn(
        self, inputs: Tensor, lengths: Tensor, state: Tensor, languages: list[str]
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        """Translate one sentence of each of B documents.

        Args:
            inputs: Padded tokens (B, tokens), or features (B, frames, bins).
            lengths: (B,).
            state: What each document's sentence before left, (B, state_size); zeros at the start.
            languages: The target language of each.

        Returns:
            Each sentence's texts and scores, best first, and the next state.
        """


class TextScorer(InferenceModel):
    """A language model."""

    @abstractmethod
    def score_documents(self, documents: list[list[list[int]]]) -> list[list[float]]:
        """The natural log-probability of each sentence of each document, with its end."""


class SentenceEncoder(TextScorer):
    """A model of sentence embeddings."""

    @abstractmethod
    def embed(self, sentences: list[list[int]]) -> Tensor:
        """A vector for each sentence, (sentences, width)."""


class SpeechGenerator(InferenceModel, Generic[Source]):
    """Text to speech (TTS), voice conversion, or a vocoder."""

    sample_rate: int
    """The rate of its audio, in Hz."""
    longest_input: int
    """The most tokens or feature frames that it should be given at once."""

    @abstractmethod
    def render(self, source: Source, /, voice: str = "") -> tuple[Tensor, bool]:
        """One utterance (samples,) in that voice, and whether the model ended it by itself."""


class Enhancer(InferenceModel):
    """Speech enhancement. Calling it on a noisy waveform gives the clean one, (samples,)."""

    sample_rate: int
    """The rate of its audio, in Hz."""
    reach: int
    """The receptive field on each side of an output sample, in samples."""
    block: int
    """The number of samples that it works on at once."""
