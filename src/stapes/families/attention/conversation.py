"""A recogniser whose decoder remembers the earlier utterances of a conversation."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.families.attention.model import AttentionModel
from stapes.nn.sentences import padded
from stapes.recognition.recogniser import Recogniser, audible
from stapes.search.hypotheses import best_texts


class ConversationRecogniser(Recogniser):
    """Its other methods take each utterance for the first of a conversation."""

    if TYPE_CHECKING:  # TorchScript would take it for an attribute
        model: AttentionModel

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.state_size = self.model.decoder.core.state_size

    def exported_methods(self) -> list[str]:
        return [*super().exported_methods(), "transcribe_conversation", "nbest_in_turn"]

    def transcribe_conversation(self, waveforms: list[Tensor]) -> list[str]:
        """Its utterances, in order."""
        state = torch.zeros(1, self.state_size)
        texts: list[str] = []
        for waveform in waveforms:
            features, lengths = self.features_of([waveform])
            lists, state = self.nbest_in_turn(features, lengths, state)
            texts.append(lists[0][0][0])
        return texts

    def nbest_in_turn(
        self, features: Tensor, lengths: Tensor, state: Tensor
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        """One utterance of each of several conversations, and the state that each leaves."""
        features, lengths = audible(features, lengths)
        hidden, lengths = self.model(features, lengths, self.chunk, self.left_chunks)
        state = state.to(hidden.device)
        found = self.search(hidden, lengths, state)
        best = F.pad(padded([own[0].tokens for own in found]), (1, 0)).to(hidden.device)
        _, past = self.model.decoder.states(
            best, self.model.decoder.read(hidden, lengths, state), []
        )
        lists = [best_texts(own, self.spellings, self.listed) for own in found]
        return lists, self.model.decoder.state_after(past)
