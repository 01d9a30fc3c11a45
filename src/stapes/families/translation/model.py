"""The translator, with the heads that its auxiliary losses train."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.families import Materials
from stapes.families.translation.auxiliary import LanguageId, Mirror, Reconstruction
from stapes.families.translation.bayes import make_uncertain
from stapes.families.translation.config import LossSettings, ModelSettings, TextEncoderSettings
from stapes.families.translation.sources import SpeechSource, TextSource
from stapes.nn.decoders.decoder import Decoder, Source
from stapes.nn.speech_model import SpeechModel


class Reading(NamedTuple):
    hidden: Tensor  # the encoder's output
    lengths: Tensor
    state: Tensor  # that the encoder leaves
    source: Source  # for the decoder


class TranslationModel(nn.Module):
    """A state is the encoder's memory of a document, and then the decoder's."""

    def __init__(self, settings: ModelSettings, loss: LossSettings, materials: Materials) -> None:
        super().__init__()
        vocabulary, decoder = materials.vocabulary, settings.decoder
        tokens, read = len(vocabulary), len(vocabulary.others.get("source", vocabulary))
        self.encoder: TextSource | SpeechSource
        if speech := settings.speech:
            self.encoder = SpeechSource(SpeechModel(speech, materials.cmvn))
        else:
            assert isinstance(settings.encoder, TextEncoderSettings)
            self.encoder = TextSource(settings.encoder, read)
        width, languages = self.encoder.width, len(vocabulary.languages)
        self.decoder = Decoder(tokens, width, decoder)
        self.state_size = self.encoder.state_size + self.decoder.core.state_size
        if settings.bayesian:
            make_uncertain(self.encoder, self.decoder.core)

        self.languages = nn.Embedding(languages, decoder.width) if languages > 1 else None
        if self.languages:
            nn.init.normal_(self.languages.weight, std=decoder.width**-0.5)
        elif loss.language_weight:
            raise StapesError("loss.language_weight needs several target languages. Set it to 0.")
        self.ctc = nn.Linear(width, read if speech else tokens) if loss.ctc_weight else None
        self.mirror = Mirror(tokens, width, decoder) if loss.mirror_weight else None
        self.reconstruction = Reconstruction(read, decoder) if loss.reconstruction_weight else None
        self.language_id = None
        if loss.language_weight:
            self.language_id = LanguageId(decoder.width, settings.language_bottleneck, languages)

    def forward(self, inputs: Tensor, lengths: Tensor, languages: Tensor, state: Tensor) -> Reading:
        own = self.encoder.state_size
        hidden, lengths, after = self.encoder(inputs, lengths, state[:, :own])
        added: Tensor | None = None
        if self.languages is not None:
            added = self.languages(languages)
        return Reading(
            hidden, lengths, after, self.decoder.read(hidden, lengths, state[:, own:], added)
        )

    def state_after(self, reading: Reading, past: list[Tensor]) -> Tensor:
        return torch.cat([reading.state, self.decoder.state_after(past)], 1)
