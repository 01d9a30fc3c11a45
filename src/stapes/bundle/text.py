"""The methods of a bundle that scores, samples or embeds text."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stapes.bundle.core import BundleCore
from stapes.errors import StapesError
from stapes.nn.inference import SentenceEncoder, TextScorer
from stapes.nn.language.model import LanguageModel
from stapes.text.normalise import Normaliser
from stapes.text.tokenizer import UNKNOWN_CHARACTER_NATS, special_ids, unknown_characters

MOST_SAMPLED_TOKENS = 500


class TextMethods(BundleCore):
    """The part of `Bundle` for language models and sentence encoders."""

    @torch.inference_mode()
    def score(self, sentences: Sequence[str], **changes: object) -> list[float]:
        """Score sentences with a language model.

        Args:
            sentences: The sentences of one document, in order.
            **changes: Settings of the `decode` section.

        Returns:
            The natural log-probability of each sentence, including its end-of-sentence token. Each
            character that the tokenizer lacks costs 11.9 more, as one of all Unicode's.
        """
        self.require_output("a language model", "log_probability", "embedding")
        scorer = self.for_inference(**changes)
        assert isinstance(scorer, TextScorer)
        [scores] = scorer.score_documents([self.encode(sentences)])
        normalise, tokenizer = (
            Normaliser(self.blueprint.recipe.prepare.text),
            self.blueprint.input_tokenizer,
        )
        counts = unknown_characters(tokenizer, [*map(normalise, sentences)])
        return [score - UNKNOWN_CHARACTER_NATS * n for score, n in zip(scores, counts, strict=True)]

    @torch.inference_mode()
    def sample(
        self, prompt: str = "", count: int = 1, *, seed: int = 0, temperature: float = 1.0
    ) -> list[str]:
        """Draw sentences from a language model, each on its own. None has an unknown token.

        Args:
            prompt: What each sentence begins with, or for a backward model ends with.
            count: How many to draw.
            seed: The same one gives the same sentences, and a larger count only adds to them.
            temperature: The log-probabilities are divided by this. At 0, the likeliest is taken.

        Returns:
            The sentences, with the prompt. One that has not ended after 500 tokens is cut off.
        """
        self.require_output("a language model", "log_probability")
        if not isinstance(model := self.model, LanguageModel):
            raise StapesError(
                f"the family {self.spec.name} cannot draw text. Name a language model."
            )
        if not 0 <= temperature < math.inf:
            raise StapesError(f"the temperature cannot be {temperature}. Give 0 or more.")
        tokenizer, [start] = self.blueprint.tokenizer, self.encode([prompt])
        if tokenizer.unk_id in start:
            raise StapesError(
                "the prompt has characters that this model has never seen. Respell it."
            )
        order, generator = -1 if model.backward else 1, torch.Generator().manual_seed(seed % 2**64)
        special = [*{*special_ids(tokenizer).values()} - {model.eos_id}]
        sentences = []
        for _ in range(count):
            tokens, unread, state = start[::order], [model.bos_id, *start[::order]], model.start(1)
            for _ in range(MOST_SAMPLED_TOKENS):
                log_probs, state = model(torch.tensor([unread], device=state.device), state)
                scores = log_probs[0, -1].double().cpu()
                scores[special] = -math.inf
                # The Gumbel-max trick, which also holds at a temperature of 0.
                noise = -torch.empty_like(scores).exponential_(generator=generator).log()
                if (token := int((scores + temperature * noise).argmax())) == model.eos_id:
                    break
                tokens, unread = [*tokens, token], [token]
            sentences.append(tokenizer.decode(tokens[::order]))
        return sentences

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
