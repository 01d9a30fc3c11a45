"""The Transformer translator (Vaswani et al., 2017): its encoders, auxiliary heads and decoder.

Shapes: B sentences, T source positions, U target tokens, D a width, S a state's size. Sentences are
padded with their `boundary_id`. A decoder's states are (B, U + 1, D): one predicts each token, and
the last predicts EOS. Only training uses the auxiliary heads.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.families.building import Materials
from stapes.families.translation.bayes import make_uncertain
from stapes.families.translation.config import LossSettings, ModelSettings, TextEncoderSettings
from stapes.losses.cross_entropy import sentence_loss, smoothed_loss
from stapes.nn.attention import Memory
from stapes.nn.decoders.config import TransformerDecoderSettings, plain
from stapes.nn.decoders.decoder import Decoder, Source
from stapes.nn.layers import Dropout
from stapes.nn.padding import reversed_within, valid_frames
from stapes.nn.sentences import append, reversed_sentences
from stapes.nn.speech_model import SpeechModel
from stapes.nn.transformer import Stack
from stapes.pretrained.encoder import PretrainedEncoder
from stapes.text.tokenizer import single_boundary_id


class TextEncoder(nn.Module):
    """A Transformer encoder of source text, with an optional memory of earlier sentences."""

    def __init__(self, settings: TextEncoderSettings, vocab_size: int, boundary_id: int) -> None:
        super().__init__()
        self.width, self.boundary_id = settings.width, boundary_id
        self.embedding = nn.Embedding(vocab_size, self.width)
        nn.init.normal_(self.embedding.weight, std=self.width**-0.5)
        self.dropout, self.stack = Dropout(settings.dropout), Stack(settings)
        self.memory = Memory(settings.memory, settings.layers, settings.heads, self.width)
        self.state_size, self.factor = self.memory.size, 1

    def forward(
        self, tokens: Tensor, lengths: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode tokens (B, T), with EOS appended so that no sentence is empty.

        Returns:
            The output (B, T + 1, D), its lengths (B,), and the memory (B, S) after these sentences.
        """
        tokens, lengths = append(tokens, self.boundary_id), lengths + 1
        past = self.memory.recall(state)
        valid = torch.cat([past[0], valid_frames(lengths, tokens.size(1), tokens.device)], 1)
        hidden = self.dropout(self.embedding(tokens) * self.width**0.5)
        outputs, past = self.stack(hidden, valid[:, None, None], past[1:])
        past.insert(0, valid)
        return outputs[-1], lengths, self.memory.keep(past) if self.state_size > 0 else state

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.stack.parameters() if weight.dim() == 2]


class SpeechEncoder(nn.Module):
    """An ASR encoder with the interface of `TextEncoder`. It has no memory."""

    def __init__(self, speech: SpeechModel) -> None:
        super().__init__()
        self.speech, self.width, self.state_size = speech, speech.encoder.width, 0
        self.factor = speech.factor
        # A published encoder's output has any scale. Parakeet's is 0.02, which the positions that
        # the decoder adds would drown.
        is_published = isinstance(speech.encoder, PretrainedEncoder)
        self.norm = nn.LayerNorm(self.width) if is_published else nn.Identity()

    def forward(
        self, features: Tensor, lengths: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        hidden, lengths = self.speech(features, lengths)
        return self.norm(hidden), lengths, state

    def hidden_matrices(self) -> list[nn.Parameter]:
        return self.speech.encoder.hidden_matrices()


class Mirror(nn.Module):
    """An auxiliary right-to-left (R2L) decoder, whose states the main decoder learns to match."""

    def __init__(
        self,
        vocab_size: int,
        source_width: int,
        settings: TransformerDecoderSettings,
        boundary_id: int,
    ) -> None:
        super().__init__()
        self.decoder = Decoder(
            vocab_size, source_width, plain(settings, settings.layers), boundary_id
        )
        self.map = nn.Linear(settings.width, settings.width)

    def losses(
        self,
        states: Tensor,
        targets: Tensor,
        encoded: tuple[Tensor, Tensor],
        added: Tensor | None,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        """The R2L cross-entropy, and the squared distance between the two decoders' states.

        Args:
            states: The main decoder's states, (B, U + 1, D).
            targets: The translations, (B, U).
            encoded: The encoder's output and its lengths.
            added: The target languages' embeddings (B, D), if there are several languages.
            smoothing: The label smoothing.

        Returns:
            Both summed over tokens. The distance is between the states that predict the same token.
        """
        boundary, source = self.decoder.boundary_id, self.decoder.read(*encoded, None, added)
        reversed_targets, valid = reversed_sentences(targets, boundary), targets != boundary
        reverse_states, _ = self.decoder.states(self.decoder.with_bos(reversed_targets), source, [])
        log_probs = self.decoder.output(reverse_states).log_softmax(2, dtype=torch.float32)
        differences = self.map(states[:, :-1]) - reversed_within(
            reverse_states[:, :-1], valid.sum(1)
        )
        distance = (differences.float().square().mean(2) * valid).sum()
        return sentence_loss(log_probs, reversed_targets, smoothing, boundary), distance


class Reconstruction(nn.Module):
    """A decoder that reconstructs the source from the main decoder's states (Tu et al., 2017)."""

    def __init__(
        self, vocab_size: int, settings: TransformerDecoderSettings, boundary_id: int
    ) -> None:
        super().__init__()
        self.map = nn.Linear(settings.width, settings.width)
        self.decoder = Decoder(
            vocab_size, settings.width, plain(settings, settings.layers), boundary_id
        )

    def loss(self, states: Tensor, valid: Tensor, sources: Tensor, smoothing: float) -> Tensor:
        """The summed cross-entropy of `sources`. `valid` (B, U + 1) masks the `states`."""
        log_probs = self.decoder(sources, self.map(states), valid.sum(1))
        return sentence_loss(log_probs, sources, smoothing, self.decoder.boundary_id)


class LanguageId(nn.Module):
    """A language identification (LID) head, which predicts the target language at each token."""

    def __init__(self, width: int, bottleneck: int, languages: int) -> None:
        super().__init__()
        sizes = width, 2 * width, 2 * width, 2 * width, bottleneck, 2 * width, languages
        layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
        self.network = nn.Sequential(*layers[:-1])

    def loss(
        self, attended: list[Tensor], valid: Tensor, languages: Tensor, smoothing: float
    ) -> Tensor:
        """The summed cross-entropy, from each layer's cross-attention output (B, U + 1, D)."""
        log_probs = self.network(torch.stack(attended)).log_softmax(3, dtype=torch.float32)
        labels = languages[:, None].expand(log_probs.shape[:3])
        return smoothed_loss(log_probs, labels, valid, smoothing)


class EncodedSource(NamedTuple):
    """What encoding a batch of source sentences or utterances gives."""

    hidden: Tensor  # the encoder's output
    lengths: Tensor
    state: Tensor  # the encoder's memory after this batch
    source: Source  # what the decoder attends to


class TranslationModel(nn.Module):
    """An encoder of text or speech, a Transformer decoder, and the auxiliary heads.

    Its state (B, S) is the memory of each document: the encoder's part, and then the decoder's.
    """

    def __init__(self, settings: ModelSettings, loss: LossSettings, materials: Materials) -> None:
        super().__init__()
        vocabulary, target, decoder = materials.vocabulary, materials.tokenizer, settings.decoder
        source = vocabulary.others.get("source", target)
        target_size, boundary_id = len(target), single_boundary_id(target, "a translator")
        source_size, self.source_pad_id = len(source), single_boundary_id(source, "a translator")
        self.encoder: TextEncoder | SpeechEncoder
        if speech := settings.speech:
            self.encoder = SpeechEncoder(SpeechModel(speech, materials.cmvn))
        else:
            assert isinstance(settings.encoder, TextEncoderSettings)
            self.encoder = TextEncoder(settings.encoder, source_size, self.source_pad_id)
        width, languages = self.encoder.width, len(vocabulary.languages)
        self.decoder = Decoder(target_size, width, decoder, boundary_id)
        self.state_size = self.encoder.state_size + self.decoder.core.state_size
        if settings.bayesian:
            make_uncertain(self.encoder, self.decoder.core)

        self.languages = nn.Embedding(languages, decoder.width) if languages > 1 else None
        if self.languages:
            nn.init.normal_(self.languages.weight, std=decoder.width**-0.5)
        elif loss.language_weight:
            raise StapesError("loss.language_weight needs several target languages. Set it to 0.")
        self.ctc = (
            nn.Linear(width, source_size if speech else target_size) if loss.ctc_weight else None
        )
        self.mirror = (
            Mirror(target_size, width, decoder, boundary_id) if loss.mirror_weight else None
        )
        self.reconstruction = None
        if loss.reconstruction_weight:
            self.reconstruction = Reconstruction(source_size, decoder, self.source_pad_id)
        self.language_id = None
        if loss.language_weight:
            self.language_id = LanguageId(decoder.width, settings.language_bottleneck, languages)

    def forward(
        self, inputs: Tensor, lengths: Tensor, languages: Tensor, state: Tensor
    ) -> EncodedSource:
        """Encode the source, and prepare it for the decoder.

        Args:
            inputs: Tokens (B, T), or features (B, T, bins).
            lengths: Their lengths, (B,).
            languages: The index of each target language, (B,).
            state: The memory of each document, (B, S). Zeros start a document.
        """
        encoder_size = self.encoder.state_size
        hidden, lengths, encoder_state = self.encoder(inputs, lengths, state[:, :encoder_size])
        language_embeddings: Tensor | None = None
        if self.languages is not None:
            language_embeddings = self.languages(languages)
        return EncodedSource(
            hidden,
            lengths,
            encoder_state,
            self.decoder.read(hidden, lengths, state[:, encoder_size:], language_embeddings),
        )

    def state_after(self, encoded: EncodedSource, past: list[Tensor]) -> Tensor:
        """The state (B, S) for the next sentences, given the decoder's cache after these."""
        return torch.cat([encoded.state, self.decoder.state_after(past)], 1)
