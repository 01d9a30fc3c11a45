"""The methods of a bundle that translates. Long input is cut into what the model was trained on."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from stapes.audio.pauses import default_max_seconds
from stapes.audio.samples import Samples
from stapes.audio.speech_detection import speech_pieces
from stapes.audio.waveforms import checked_waveform
from stapes.bundle.core import BundleCore
from stapes.errors import StapesError, suggest
from stapes.nn.inference import Translator
from stapes.nn.sentences import padded
from stapes.recognition.recogniser import Listener, audible
from stapes.search.config import BeamSettings
from stapes.text.normalise import WITHIN_CJK, clean
from stapes.text.sentences import sentences_of, shortened

# A piece is as long as the longest in training, within these bounds. The upper is for a bundle
# that does not say, too.
PIECE_CHARACTERS = 100, 600
BATCH_SENTENCES = 32


class Translation(NamedTuple):
    """One translation of a line or a recording."""

    text: str
    score: float  # the search's, summed over the pieces: a natural log-probability, by default


class Translating:
    """A translation model with its search, for one target language.

    A model with a memory takes all that it is given for one document, until `end_document`.
    """

    def __init__(
        self,
        bundle: "TranslationMethods",
        translator: Translator[list[int]] | Translator[Tensor],
        language: str,
        listed: int,
    ) -> None:
        self.bundle, self.translator, self.language = bundle, translator, language
        self.listed = listed
        self.end_document()

    def end_document(self) -> None:
        """Forget what came before."""
        self._state = torch.zeros(1, self.translator.state_size)

    def texts(self, lines: Sequence[str]) -> list[list[Translation]]:
        """The best translations of each line, which is taken a sentence at a time.

        A line with nothing visible in it gives an empty text, and ends the document.
        """
        pieces = [self._pieces_of(line) for line in lines]
        if not self.translator.state_size:  # then the lines can share batches
            nbests = iter(self._sentences([piece for own in pieces for piece in own]))
            return [self._joined(islice(nbests, len(own))) for own in pieces]
        translations = []
        for own in pieces:
            if not own:
                self.end_document()
            translations.append(self._joined(self._sentences(own)))
        return translations

    def speech(self, samples: Samples) -> list[Translation]:
        """The best translations of mono audio at the model's rate. If long, it is cut at pauses."""
        listener = self.translator
        assert isinstance(listener, Listener)
        longest = default_max_seconds(self.bundle.longest_seconds)
        rate, pieces = self.bundle.sample_rate, [samples]
        if len(samples) > longest * rate:
            pieces = [piece.samples for piece in speech_pieces([samples], rate, longest)]
        inputs = (audible(*listener.features_of([torch.from_numpy(piece)])) for piece in pieces)
        return self._joined(self._batch(*features)[0] for features in inputs)

    def _pieces_of(self, line: str) -> list[list[int]]:
        trained_on = self.bundle.provenance.get("longest_characters")
        longest = np.clip(trained_on if isinstance(trained_on, int) else np.inf, *PIECE_CHARACTERS)
        sentences = sentences_of(clean(line))
        parts = [p for each in sentences for p in shortened(each, lambda p: len(p) <= longest)]
        return [*filter(None, self.bundle.encode(parts))]

    def _sentences(self, sentences: list[list[int]]) -> list[list[Translation]]:
        size, nbests = 1 if self.translator.state_size else BATCH_SENTENCES, []
        for first in range(0, len(sentences), size):
            batch = sentences[first : first + size]
            tokens = padded(batch, self.bundle.blueprint.input_tokenizer.pad_id)
            nbests += self._batch(tokens, torch.tensor([*map(len, batch)]))
        return nbests

    @torch.inference_mode()
    def _batch(self, inputs: Tensor, lengths: Tensor) -> list[list[Translation]]:
        state, languages = self._state[:1].expand(len(inputs), -1), [self.language] * len(inputs)
        nbests, self._state = self.translator.nbest_in_turn(inputs, lengths, state, languages)
        return [[Translation(*each) for each in nbest] for nbest in nbests]

    def _joined(self, nbests: Iterable[list[Translation]]) -> list[Translation]:
        """The best ways to take one translation of each piece."""
        best = [Translation("", 0.0)]
        for nbest in nbests:
            scores: dict[str, float] = {}
            for start in best:
                for end in nbest:
                    text, score = _followed_by(start.text, end.text), start.score + end.score
                    scores[text] = max(score, scores.get(text, score))
            ranked = heapq.nlargest(self.listed, scores.items(), key=lambda item: item[1])
            best = [Translation(*item) for item in ranked]
        return best


def _followed_by(first: str, second: str) -> str:
    is_spaced = first and second and not WITHIN_CJK.search(f"{first[-1]} {second[0]}")
    return f"{first} {second}" if is_spaced else first + second


class TranslationMethods(BundleCore):
    """The part of `Bundle` for machine translation (MT) and speech translation (ST)."""

    def translate(
        self, sentences: Sequence[str] | Sequence[Tensor], language: str = "", **changes: object
    ) -> list[str]:
        """Translate text (MT) or speech (ST). Long text is cut at sentences, and speech at pauses.

        Args:
            sentences: Texts, or for speech translation, waveforms in [-1, 1] at `sample_rate`,
                each shaped (samples,) or (channels, samples). A model with a memory of earlier
                sentences reads them as one document, in order.
            language: The target language, if the model has several.
            **changes: Settings of the search, such as `beam=4`.

        Returns:
            The best translation of each.
        """
        if isinstance(sentences, str):
            raise StapesError("give a list of sentences, even if it has only one.")
        translating = self.translating(language, **changes)
        if self.spec.input == "text":
            return [nbest[0].text for nbest in translating.texts(cast(Sequence[str], sentences))]
        waveforms = map(checked_waveform, cast(Sequence[Tensor], sentences))
        return [translating.speech(waveform.cpu().numpy())[0].text for waveform in waveforms]

    def translating(self, language: str = "", **changes: object) -> Translating:
        """Set up the search once, for n-best lists with scores. It takes what `translate` does."""
        self.require_output("a translator", "translation")
        self.check_language(language)
        self.require_audio(decode := self.search_settings(None, changes))
        translator = self.for_inference(decode)
        assert isinstance(translator, Translator) and isinstance(decode, BeamSettings)
        return Translating(self, translator, language, decode.nbest)

    def check_language(self, language: str) -> None:
        """Raise StapesError for an unknown target language, or none if the model has several."""
        known = list(self.blueprint.vocabulary.languages)
        if language not in known and (language or len(known) > 1):
            advice = suggest(language, known) if known else "It has only one, so name none."
            raise StapesError(f"this model does not translate into '{language}'. {advice}")
