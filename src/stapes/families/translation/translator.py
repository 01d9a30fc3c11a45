"""Translation at inference, from tokens or a waveform to text. TorchScript compiles it."""

import torch
from torch import Tensor, nn

from stapes.audio.config import FrontEndSettings
from stapes.errors import StapesError
from stapes.families.building import Materials
from stapes.families.translation.config import DecodeSettings
from stapes.families.translation.model import TranslationModel
from stapes.nn.inference import Translator
from stapes.nn.sentences import padded
from stapes.recognition.recogniser import Listener, audible
from stapes.search.attention import AttentionBeam
from stapes.search.fusion import FusionScorer
from stapes.search.hypotheses import best_texts


def language_ids(names: list[str], known: list[str]) -> Tensor:
    """Each language's index in `known`. An empty name stands for the first language."""
    ids = [0] * len(names)
    for row, name in enumerate(names):
        if name != "" and len(known) > 1:
            if name not in known:
                raise ValueError("Name one of the model's languages: " + ", ".join(known))
            ids[row] = known.index(name)
    return torch.tensor(ids)


class TranslationSearch(nn.Module):
    """Beam search for the next sentence of each of several documents."""

    banned: Tensor  # (languages, V), true for the tokens that a target language may not use

    def __init__(
        self,
        model: TranslationModel,
        materials: Materials,
        decode: DecodeSettings,
        fusion: FusionScorer,
    ) -> None:
        super().__init__()
        vocabulary, tokenizer = materials.vocabulary, materials.tokenizer
        self.model = model
        self.beam = AttentionBeam(model.decoder, tokenizer, decode.beam, fusion, ending=decode)
        self.spellings, self.languages = list(tokenizer.spellings), [*vocabulary.languages] or [""]
        self.listed, self.max_ratio = decode.nbest, float(decode.max_ratio)
        banned = torch.zeros(len(self.languages), len(tokenizer), dtype=torch.bool)
        if decode.own_tokens:
            if len(self.languages) < 2:
                raise StapesError("decode.own_tokens needs several target languages. Unset it.")
            if tokenizer is not vocabulary:  # each language's tokens are the vocabulary's ids
                raise StapesError("decode.own_tokens needs the vocab stage's tokens. Unset it.")
            banned[:] = True
            banned[:, tokenizer.eos_id] = False
            for row, tokens in zip(banned, vocabulary.languages.values(), strict=True):
                row[tokens] = False
        self.register_buffer("banned", banned, persistent=False)

    def forward(
        self, inputs: Tensor, lengths: Tensor, state: Tensor, languages: list[str]
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        """Translate one batch. The arguments are `TranslationModel`'s, with languages by name.

        Returns:
            Each sentence's n-best list of texts and scores, and the state after its best text.
        """
        device = self.banned.device
        ids = language_ids(languages, self.languages).to(device)
        encoded = self.model(inputs.to(device), lengths, ids, state.to(device))
        limits = (encoded.lengths * self.max_ratio).long() + 10
        hypotheses = self.beam.search(encoded.source, limits, self.banned[ids], None)
        if self.model.state_size > 0:
            best = padded([nbest[0].tokens for nbest in hypotheses], self.model.decoder.boundary_id)
            best = self.model.decoder.with_bos(best).to(device)
            state = self.model.state_after(
                encoded, self.model.decoder.states(best, encoded.source, [])[1]
            )
        return [best_texts(nbest, self.spellings, self.listed) for nbest in hypotheses], state


class TextTranslator(Translator[list[int]]):
    """Translates text. A sentence is given as its token ids in the vocabulary `source`."""

    def __init__(self, turn: TranslationSearch) -> None:
        super().__init__()
        self.turn, self.state_size = turn, turn.model.state_size

    def exported_methods(self) -> list[str]:
        return ["translate", "nbest_in_turn"]

    def nbest_in_turn(
        self, inputs: Tensor, lengths: Tensor, state: Tensor, languages: list[str]
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        return self.turn(inputs, lengths, state, languages)

    def forward(self, tokens: list[int], language: str = "") -> str:
        return self.translate([tokens], language)[0]

    def translate(self, sentences: list[list[int]], language: str = "") -> list[str]:
        """Translate sentences into `language`. A model with a memory reads them as a document."""
        batch_size = 1 if self.state_size > 0 else 32
        state = torch.zeros(1, self.state_size)
        texts: list[str] = []
        for first in range(0, len(sentences), batch_size):
            tokens = padded(sentences[first : first + batch_size], self.turn.model.source_pad_id)
            count, lengths = tokens.size(0), (tokens != self.turn.model.source_pad_id).sum(1)
            nbest_texts, state = self.nbest_in_turn(
                tokens, lengths, state[:1].expand(count, -1), [language] * count
            )
            texts += [nbest[0][0] for nbest in nbest_texts]
        return texts


class SpeechTranslator(Listener, Translator[Tensor]):
    """Translates speech, from waveforms at the model's sample rate."""

    def __init__(self, turn: TranslationSearch, features: FrontEndSettings, scope: str) -> None:
        super().__init__(features, scope)
        self.turn, self.state_size = turn, turn.model.state_size

    def exported_methods(self) -> list[str]:
        return ["translate", "nbest_in_turn"]

    def nbest_in_turn(
        self, inputs: Tensor, lengths: Tensor, state: Tensor, languages: list[str]
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        return self.turn(inputs, lengths, state, languages)

    def forward(self, waveform: Tensor, language: str = "") -> str:
        return self.translate([waveform], language)[0]

    def translate(self, waveforms: list[Tensor], language: str = "") -> list[str]:
        """Translate utterances into `language`. A model with a memory reads them as a document."""
        state = torch.zeros(1, self.state_size)
        texts: list[str] = []
        for waveform in waveforms:
            features, lengths = self.features_of([waveform])
            features, lengths = audible(features, lengths)
            nbest_texts, state = self.nbest_in_turn(features, lengths, state, [language])
            texts.append(nbest_texts[0][0][0])
        return texts
