"""The methods that WeNet's C++ runtime calls on an exported model."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.families.attention.model import AttentionModel
from stapes.nn.padding import valid_frames
from stapes.nn.sentences import reversed_sentences
from stapes.recognition.recogniser import Recogniser

WENET_FBANK = FeatureSettings(scale=32768, snip_edges=True, high_hz=0)
FREE = {"sample_rate", "bins", "speeds", "max_stored"}  # flags of the runtime, or for training
NO_CACHE = torch.zeros(0, 0, 0, 0, device="cpu")  # whatever the default device is at import


def suits_runtime(recipe: Any) -> bool:
    """The runtime computes WeNet's fbank and cuts it into chunks, unpadded and unspliced."""
    encoder, splice, features = recipe.model.encoder, recipe.model.splice, recipe.features
    return bool(
        encoder.type == "conformer"
        and encoder.front_end == "wenet"
        and splice.width == splice.every == 1
        and recipe.loss.ctc_weight
        and recipe.cmvn.scope != "speaker"
        and features.sample_rate % 1000 == 0  # it sizes its frames by the whole kHz
        and features.model_dump(exclude=FREE) == WENET_FBANK.model_dump(exclude=FREE)
    )


class WenetRecogniser(Recogniser):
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
        return self.model.encoder.reach - 1

    def sos_symbol(self) -> int:
        return 0

    def eos_symbol(self) -> int:
        return 0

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
        """`xs` is (1, frames, bins), before CMVN."""
        features = self.model.cmvn(xs, torch.tensor([xs.size(1)]))
        return self.model.encoder.step(features, offset, required_cache_size, att_cache, cnn_cache)

    def ctc_activation(self, xs: Tensor) -> Tensor:
        assert self.model.ctc is not None
        return self.model.ctc(xs).log_softmax(2)

    def forward_attention_decoder(
        self, hyps: Tensor, hyps_lens: Tensor, encoder_out: Tensor, reverse_weight: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """`hyps` (N, L) and their lengths include the start. Each result is (N, L, V)."""
        sentences = (hyps * valid_frames(hyps_lens, hyps.size(1), hyps.device))[:, 1:]
        frames, backwards = torch.tensor([encoder_out.size(1)]), torch.tensor(0.0)
        if self.model.reverse_decoder is not None:  # noqa: SIM102 (TorchScript resolves it alone)
            if reverse_weight > 0:
                backwards = self.model.reverse_decoder(
                    reversed_sentences(sentences), encoder_out, frames
                )
        return self.model.decoder(sentences, encoder_out, frames), backwards
