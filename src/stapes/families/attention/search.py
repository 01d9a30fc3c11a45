"""Attention rescoring (Yao et al., 2021), and decoding a conversation utterance by utterance."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from stapes.families.attention.model import AttentionModel
from stapes.nn.sentences import padded, reversed_sentences, sentence_scores
from stapes.recognition.recogniser import Recogniser, audible
from stapes.search.ctc import CtcPrefixBeam
from stapes.search.hypotheses import Hypothesis, best_texts, nbest_lists


class Rescoring(nn.Module):
    """Two-pass decoding: the attention decoders rescore the n-best list of a CTC search.

    Args:
        model: The model whose decoders rescore.
        first: The first pass, a CTC prefix beam search.
        ctc_weight: The score is `ctc_weight × CTC + (1 - ctc_weight) × attention`.
        reverse_weight: The right-to-left decoder's share of the attention score.
    """

    def __init__(
        self, model: AttentionModel, first: CtcPrefixBeam, ctc_weight: float, reverse_weight: float
    ) -> None:
        super().__init__()
        self.first, self.decoder = first, model.decoder
        self.reverse_decoder = model.reverse_decoder if reverse_weight else None
        self.ctc_weight, self.reverse_weight = float(ctc_weight), float(reverse_weight)

    def forward(
        self, hidden: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> list[list[Hypothesis]]:
        """Each utterance's n-best list, from the encoder's output (B, T, D) and lengths (B,).

        `state` (B, S) is the decoder's memory of each conversation, if it has one.
        """
        tokens, ctc = self.first.search(hidden, lengths)
        # The hypotheses are padded with blanks. What a decoder reads after the end does not count.
        sentences, blank, eos = tokens.flatten(0, 1), self.first.blank_id, self.decoder.boundary_id
        log_probs = self.decoder(sentences, hidden, lengths, state)
        attention = sentence_scores(log_probs, sentences, blank, eos)
        if self.reverse_decoder is not None:
            sentences = reversed_sentences(sentences, blank)
            log_probs = self.reverse_decoder(sentences, hidden, lengths)
            right_to_left = sentence_scores(log_probs, sentences, blank, eos)
            attention = attention.lerp(right_to_left, self.reverse_weight)
        scores = attention.view_as(ctc).lerp(ctc, self.ctc_weight)
        scores = scores + self.first.fusion.total(tokens, blank)
        return nbest_lists(tokens, scores.masked_fill(~ctc.isfinite(), float("-inf")), blank)


class ConversationRecogniser(Recogniser):
    """A recogniser whose decoder carries context from one utterance to the next.

    The inherited methods treat each utterance as the first of a conversation.
    """

    if TYPE_CHECKING:  # TorchScript would take it for an attribute
        model: AttentionModel

    def conversation_state_size(self) -> int:
        return self.model.decoder.core.state_size

    def exported_methods(self) -> list[str]:
        return [*super().exported_methods(), "transcribe_conversation", "nbest_in_turn"]

    def transcribe_conversation(self, waveforms: list[Tensor]) -> list[str]:
        """Transcribe the utterances of one conversation, in order, and return a text for each."""
        state = torch.zeros(1, self.state_size)
        texts: list[str] = []
        for waveform in waveforms:
            features, lengths = self.features_of([waveform])
            nbest_texts, state = self.nbest_in_turn(features, lengths, state)
            texts.append(nbest_texts[0][0][0])
        return texts

    def nbest_in_turn(
        self, features: Tensor, lengths: Tensor, state: Tensor
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        """Decode the next utterance of each of B conversations.

        Args:
            features: (B, frames, bins).
            lengths: Frames in each utterance, (B,).
            state: The decoder's memory, (B, S). Zeros start a conversation.

        Returns:
            Each utterance's n-best list of texts and scores, and the state after its best text.
        """
        features, lengths = audible(features, lengths)
        hidden, lengths = self.model(features, lengths, self.chunk, self.left_chunks)
        state = state.to(hidden.device)
        hypotheses = self.search(hidden, lengths, state)
        best = padded([nbest[0].tokens for nbest in hypotheses], self.model.decoder.boundary_id)
        best = self.model.decoder.with_bos(best).to(hidden.device)
        _, past = self.model.decoder.states(
            best, self.model.decoder.read(hidden, lengths, state), []
        )
        nbest_texts = [best_texts(nbest, self.spellings, self.listed) for nbest in hypotheses]
        return nbest_texts, self.model.decoder.state_after(past)
