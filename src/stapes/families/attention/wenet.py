"""The methods that WeNet's C++ runtime calls on an exported model."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.families.attention.config import AttentionFamily
from stapes.families.attention.model import AttentionModel
from stapes.nn.encoders.config import ConformerSettings
from stapes.nn.padding import valid_frames
from stapes.nn.sentences import reversed_sentences
from stapes.recognition.recogniser import Recogniser
from stapes.text.tokenizer import Tokenizer
from stapes.text.vocabulary import Vocabulary

WENET_FBANK = FeatureSettings(scale=32768, snip_edges=True, high_hz=0)
# These may differ from WeNet's: the runtime has a flag for them, or only training reads them.
FREE_SETTINGS = {"sample_rate", "bins", "speeds", "max_stored"}
WENET_BLANK_ID = 0
NO_CACHE = torch.zeros(0, 0, 0, 0, device="cpu")  # whatever the default device is at import


def suits_runtime(family: AttentionFamily, tokenizer: Tokenizer) -> bool:
    """Whether WeNet's runtime would transcribe as Stapes does. Only then is its API exported.

    The runtime computes WeNet's fbank and cuts it into chunks, without padding or splicing. It has
    the blank at 0, and joins tokens as SentencePiece does, which suits only a `Vocabulary`.
    """
    encoder, splice, features = family.model.encoder, family.model.splice, family.features
    return bool(
        isinstance(tokenizer, Vocabulary)
        and tokenizer.blank_id == WENET_BLANK_ID
        and isinstance(encoder, ConformerSettings)
        and encoder.front_end == "wenet"
        and splice.width == splice.every == 1
        and family.loss.ctc_weight
        and family.cmvn.scope != "speaker"
        and features.sample_rate % 1000 == 0  # it sizes its frames by the whole kHz
        and features.model_dump(exclude=FREE_SETTINGS)
        == WENET_FBANK.model_dump(exclude=FREE_SETTINGS)
    )


class WenetRecogniser(Recogniser):
    """A recogniser that also has the methods of WeNet's exported models, under WeNet's names."""

    if TYPE_CHECKING:  # TorchScript would take it for an attribute
        model: AttentionModel

    def exported_methods(self) -> list[str]:
        return [
            *super().exported_methods(),
            *("subsampling_rate", "right_context", "sos_symbol", "eos_symbol"),
            *("is_bidirectional_decoder", "forward_encoder_chunk", "ctc_activation"),
            "forward_attention_decoder",
        ]

    def subsampling_rate(self) -> int:
        return self.model.encoder.factor

    def right_context(self) -> int:
        return self.model.encoder.receptive_field - 1

    def sos_symbol(self) -> int:
        return self.model.decoder.boundary_id

    def eos_symbol(self) -> int:
        return self.model.decoder.boundary_id

    def is_bidirectional_decoder(self) -> bool:
        return self.model.reverse_decoder is not None

    def forward_encoder_chunk(
        self,
        xs: Tensor,
        offset: int,
        required_cache_size: int,
        att_cache: Tensor = NO_CACHE,
        cnn_cache: Tensor = NO_CACHE,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode the next chunk of a stream.

        Args:
            xs: Features before CMVN, (1, frames, bins).
            offset: The number of encoder frames before this chunk.
            required_cache_size: Encoder frames of left context to keep. Negative keeps all.
            att_cache: The attention cache from the last call.
            cnn_cache: The convolution cache from the last call.

        Returns:
            The encoder's output (1, T, D), and the two caches for the next call.
        """
        features = self.model.cmvn(xs, torch.tensor([xs.size(1)]))
        return self.model.encoder.step(features, offset, required_cache_size, att_cache, cnn_cache)

    def ctc_activation(self, xs: Tensor) -> Tensor:
        """CTC log-probabilities (B, T, V), from the encoder's output (B, T, D)."""
        assert self.model.ctc is not None
        return self.model.ctc(xs).log_softmax(2)

    def forward_attention_decoder(
        self, hyps: Tensor, hyps_lens: Tensor, encoder_out: Tensor, reverse_weight: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Run the decoders on N hypotheses of one utterance, for attention rescoring.

        Args:
            hyps: Padded tokens that begin with BOS, (N, L).
            hyps_lens: Their lengths with BOS, (N,).
            encoder_out: (1, T, D).
            reverse_weight: The right-to-left decoder runs only if this is above 0.

        Returns:
            The left-to-right and the right-to-left log-probabilities, each (N, L, V). The second is
                a scalar 0 if that decoder did not run.
        """
        valid, eos = valid_frames(hyps_lens, hyps.size(1), hyps.device), self.eos_symbol()
        sentences = hyps.masked_fill(~valid, eos)[:, 1:]  # without BOS
        frames, backwards = torch.tensor([encoder_out.size(1)]), torch.tensor(0.0)
        if self.model.reverse_decoder is not None:  # noqa: SIM102 (TorchScript resolves it alone)
            if reverse_weight > 0:
                backwards = self.model.reverse_decoder(
                    reversed_sentences(sentences, eos), encoder_out, frames
                )
        return self.model.decoder(sentences, encoder_out, frames), backwards
