"""The attention-based encoder-decoder (AED), with its CTC head and its auxiliary tasks.

It is the joint CTC/attention model of Kim et al. (2017). With a right-to-left (R2L) decoder it is
WeNet's U2++ (Wu et al., 2021).

Shapes: B utterances, T encoder frames, D the encoder's width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.errors import StapesError
from stapes.families.attention.config import SUBTASKS, LossSettings, ModelSettings
from stapes.families.building import Materials
from stapes.nn.decoders.config import plain
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.decoders.fusion import Fusion
from stapes.nn.decoders.lstm import Cell, LstmCore
from stapes.nn.language.model import LanguageModel, LstmNetwork
from stapes.nn.lstm import Blstm
from stapes.nn.speech_model import SpeechModel
from stapes.text.tokenizer import Tokenizer, single_boundary_id


class Subtask(nn.Module):
    """The heads of an auxiliary task on an intermediate encoder layer. Only training uses them."""

    def __init__(
        self, name: str, width: int, tokenizer: Tokenizer, model: ModelSettings, loss: LossSettings
    ) -> None:
        super().__init__()
        subtask, weights, decoder = getattr(model, name), getattr(loss, name), model.decoder
        self.layer, self.norm = subtask.layer, nn.LayerNorm(width)
        self.private = Blstm(width, width, decoder.dropout) if subtask.private_layer else None
        self.ctc = nn.Linear(width, len(tokenizer)) if weights.ctc else None
        self.decoder = None
        if weights.attention:
            boundary_id = single_boundary_id(tokenizer, "an attention decoder")
            self.decoder = Decoder(
                len(tokenizer), width, plain(decoder, decoder.layers), boundary_id
            )

    def forward(self, layer_outputs: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """The input (B, T, D) of its heads and its lengths, from every encoder layer's output."""
        hidden, lengths = layer_outputs[self.layer - 1]
        hidden = self.norm(hidden)
        if self.private is not None:
            hidden = self.private(hidden, lengths)
        return hidden, lengths


class AttentionModel(SpeechModel):
    """An encoder, which `forward` runs, and the heads that read its output.

    Attributes:
        ctc: The CTC head, if `loss.ctc_weight` is above 0.
        decoder: The left-to-right decoder, which holds the language model of cold fusion, if any.
        reverse_decoder: The R2L decoder, if `model.reverse_layers` is above 0.
        subtasks: The auxiliary tasks' heads, by name.
    """

    def __init__(self, settings: ModelSettings, loss: LossSettings, materials: Materials) -> None:
        super().__init__(settings, materials.cmvn)
        width, vocab_size = self.encoder.width, len(materials.tokenizer)
        boundary_id = single_boundary_id(materials.tokenizer, "an attention decoder")
        self.ctc = nn.Linear(width, vocab_size) if loss.ctc_weight else None
        self.decoder = Decoder(vocab_size, width, settings.decoder, boundary_id)
        self.reverse_decoder, self.reverse_weight = None, loss.reverse_weight
        if layers := settings.reverse_layers:
            reverse = plain(settings.decoder, layers)
            self.reverse_decoder = Decoder(vocab_size, width, reverse, boundary_id)
        self.subtasks = nn.ModuleDict()
        for name in (name for name in SUBTASKS if getattr(settings, name).layer):
            tokenizer = materials.vocabulary.others[name]
            self.subtasks[name] = Subtask(name, width, tokenizer, settings, loss)
        if materials.fused_lm:
            sizes = self.decoder.core.width, self.decoder.output.in_features
            lm = LanguageModel(materials.fused_lm, vocab_size, boundary_id)
            self.decoder.fuse(Fusion(lm, *sizes, from_logits=settings.fused_part == "logits"))


@torch.no_grad()
def initialise_from_lm(decoder: Decoder, lm: LanguageModel) -> None:
    """Copy an LSTM language model's embedding and layers into an LSTM decoder.

    The attention context gets zero weights, so the layers start out computing what the LM's do.

    Raises:
        StapesError: The LM is not a plain LSTM, or its sizes differ from the decoder's.
    """
    core, network = decoder.core, lm.network
    assert isinstance(core, LstmCore)
    if not isinstance(network, LstmNetwork) or network.residual:
        raise StapesError("model.initial_lm: name an LSTM language model without residuals.")
    sizes = decoder.embedding.embedding_dim, core.own_width, len(core.cells)
    if sizes != (lm.width, lm.width, len(network.layers)):
        raise StapesError(
            f"model.initial_lm: its sizes differ from the decoder's. Set model.decoder.embedding "
            f"and width to {lm.width}, and layers to {len(network.layers)}."
        )
    decoder.embedding.weight.copy_(lm.embedding.weight / core.scale)
    for cell, layer in zip(core.cells, network.layers, strict=True):
        assert isinstance(cell, Cell)
        input_weight, state_weight, input_bias, state_bias = layer.parameters()
        context_width = cell.gates.in_features - 2 * lm.width
        cell.gates.weight.copy_(
            torch.cat([F.pad(input_weight, (0, context_width)), state_weight], 1)
        )
        cell.gates.bias.copy_(input_bias + state_bias)
