"""Tokens or a waveform to text, in the subset of Python that TorchScript compiles."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.config import FeatureSettings
from stapes.errors import StapesError
from stapes.families.translation.config import DecodeSettings
from stapes.families.translation.model import TranslationModel
from stapes.nn.sentences import padded
from stapes.recognition.recogniser import Listener, audible
from stapes.search.attention import AttentionBeam
from stapes.search.guide import Guide
from stapes.search.hypotheses import best_texts
from stapes.text.vocabulary import Vocabulary


def language_numbers(names: list[str], known: list[str]) -> Tensor:
    """No name stands for the first language."""
    numbers = [0] * len(names)
    for row, name in enumerate(names):
        if name != "" and len(known) > 1:
            if name not in known:
                raise ValueError("Name one of the model's languages: " + ", ".join(known))
            numbers[row] = known.index(name)
    return torch.tensor(numbers)


class Turn(nn.Module):
    """Translates one sentence of each of several documents."""

    banned: Tensor  # (languages, tokens)

    def __init__(
        self, model: TranslationModel, vocabulary: Vocabulary, decode: DecodeSettings, guide: Guide
    ) -> None:
        super().__init__()
        self.model, self.beam = model, AttentionBeam(model.decoder, decode.beam, guide)
        self.spellings, self.languages = list(vocabulary.spellings), [*vocabulary.languages] or [""]
        self.listed, self.max_ratio = decode.nbest, float(decode.max_ratio)
        banned = torch.zeros(len(self.languages), len(vocabulary), dtype=torch.bool)
        if decode.own_tokens:
            if len(self.languages) < 2:
                raise StapesError("decode.own_tokens needs several target languages. Unset it.")
            banned[:, 1:] = True
            for row, tokens in zip(banned, vocabulary.languages.values(), strict=True):
                row[tokens] = False
        self.register_buffer("banned", banned, persistent=False)

    def forward(
        self, inputs: Tensor, lengths: Tensor, state: Tensor, languages: list[str]
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        device = self.banned.device
        numbers = language_numbers(languages, self.languages).to(device)
        reading = self.model(inputs.to(device), lengths, numbers, state.to(device))
        limits = (reading.lengths * self.max_ratio).long() + 10
        found = self.beam.search(reading.source, limits, self.banned[numbers], None)
        if self.model.state_size > 0:
            best = F.pad(padded([own[0].tokens for own in found]), (1, 0)).to(device)
            state = self.model.state_after(
                reading, self.model.decoder.states(best, reading.source, [])[1]
            )
        return [best_texts(own, self.spellings, self.listed) for own in found], state


class TextTranslator(nn.Module):
    """A sentence is its tokens in the vocabulary `source`."""

    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self.nbest_in_turn, self.state_size = turn, turn.model.state_size

    def exported_methods(self) -> list[str]:
        return ["translate"]

    def forward(self, tokens: list[int], language: str = "") -> str:
        return self.translate([tokens], language)[0]

    def translate(self, sentences: list[list[int]], language: str = "") -> list[str]:
        """A model with a memory takes them for one document."""
        rows = 1 if self.state_size > 0 else 32
        state = torch.zeros(1, self.state_size)
        texts: list[str] = []
        for first in range(0, len(sentences), rows):
            tokens = padded(sentences[first : first + rows])
            count = tokens.size(0)
            lists, state = self.nbest_in_turn(
                tokens, (tokens != 0).sum(1), state[:1].expand(count, -1), [language] * count
            )
            texts += [own[0][0] for own in lists]
        return texts


class SpeechTranslator(Listener):
    def __init__(self, turn: Turn, features: FeatureSettings, scope: str) -> None:
        super().__init__(features, scope)
        self.nbest_in_turn, self.state_size = turn, turn.model.state_size

    def exported_methods(self) -> list[str]:
        return ["translate"]

    def forward(self, waveform: Tensor, language: str = "") -> str:
        return self.translate([waveform], language)[0]

    def translate(self, waveforms: list[Tensor], language: str = "") -> list[str]:
        """A model with a memory takes them for one document."""
        state = torch.zeros(1, self.state_size)
        texts: list[str] = []
        for waveform in waveforms:
            features, lengths = self.features_of([waveform])
            features, lengths = audible(features, lengths)
            lists, state = self.nbest_in_turn(features, lengths, state, [language])
            texts.append(lists[0][0][0])
        return texts
