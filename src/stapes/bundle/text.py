"""The methods of a bundle that translates, scores or embeds text."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from stapes.bundle.core import BundleCore
from stapes.errors import StapesError, suggest
from stapes.nn.inference import SentenceEncoder, TextScorer, Translator
from stapes.text.normalise import Normaliser


class TextMethods(BundleCore):
    """The part of `Bundle` for translation models, language models and sentence encoders."""

    @torch.inference_mode()
    def translate(
        self, sentences: Sequence[str] | Sequence[Tensor], language: str = "", **changes: object
    ) -> list[str]:
        """Translate text (MT) or speech (ST).

        Args:
            sentences: Texts, or for speech translation, waveforms in [-1, 1] at `sample_rate`,
                each shaped (samples,) or (channels, samples). A model with a memory of earlier
                sentences reads them as one document, in order.
            language: The target language, if the model has several.
            **changes: Settings of the search, such as `beam=4`.

        Returns:
            The best translation of each sentence.
        """
        self.require_output("a translator", "translation")
        self.check_language(language)
        is_text = self.spec.input == "text"
        sources = self.encode(cast(Sequence[str], sentences)) if is_text else list(sentences)
        self.require_audio(decode := self.search_settings(None, changes))
        translator = self.for_inference(decode)
        assert isinstance(translator, Translator)
        return translator.translate(sources, language)

    @torch.inference_mode()
    def score(self, sentences: Sequence[str], **changes: object) -> list[float]:
        """Score sentences with a language model.

        Args:
            sentences: The sentences of one document, in order.
            **changes: Settings of the `decode` section.

        Returns:
            The natural log-probability of each sentence, including its end-of-sentence token.
        """
        self.require_output("a language model", "log_probability", "embedding")
        scorer = self.for_inference(**changes)
        assert isinstance(scorer, TextScorer)
        return scorer.score_documents([self.encode(sentences)])[0]

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """Embed sentences with a sentence encoder.

        Args:
            sentences: The texts to embed.

        Returns:
            One vector for each, as a tensor shaped (sentences, width).
        """
        self.require_output("a sentence encoder", "embedding")
        encoder = self.for_inference()
        assert isinstance(encoder, SentenceEncoder)
        return encoder.embed(self.encode(sentences))

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Normalise sentences as the training corpus was, and tokenize them.

        Args:
            sentences: A list of texts, even if there is only one.

        Returns:
            The token ids of each. A translation model uses its source tokenizer.
        """
        if isinstance(sentences, str):
            raise StapesError("give a list of sentences, even if it has only one.")
        normalise = Normaliser(self.blueprint.recipe.prepare.text)
        return self.blueprint.input_tokenizer.encode_all(list(map(normalise, sentences)))

    def check_language(self, language: str) -> None:
        """Raise StapesError for an unknown target language, or none if the model has several."""
        known = list(self.blueprint.vocabulary.languages)
        if language not in known and (language or len(known) > 1):
            advice = suggest(language, known) if known else "It has only one, so name none."
            raise StapesError(f"this model does not translate into '{language}'. {advice}")
