"""What a decoder learns from other models: their weights, or their predictions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.speech import SpeechBatch
from stapes.errors import StapesError
from stapes.families.attention.model import AttentionModel
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.decoders.lstm import Cell, LstmCore
from stapes.nn.language.model import LanguageModel
from stapes.nn.language.networks import LstmNetwork
from stapes.nn.sentences import predicted_places


@torch.no_grad()
def start_from(decoder: Decoder, lm: LanguageModel) -> None:
    """The context gets zero weights, so the layers start as the language model's."""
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
        from_input, from_state, bias, other_bias = layer.parameters()
        context = cell.gates.in_features - 2 * lm.width
        cell.gates.weight.copy_(torch.cat([F.pad(from_input, (0, context)), from_state], 1))
        cell.gates.bias.copy_(bias + other_bias)


class Teacher(nn.Module):
    """A task holds it, so that it is neither trained nor saved."""

    def __init__(self, model: AttentionModel | LanguageModel, temperature: float) -> None:
        super().__init__()
        self.model, self.temperature = model.requires_grad_(False).eval(), temperature
        self.hears = isinstance(model, AttentionModel)

    def forward(self, log_probs: Tensor, batch: SpeechBatch) -> Tensor:
        """The cross-entropy of a student's (B, U + 1, V) with its own softened prediction."""
        if isinstance(model := self.model, AttentionModel):
            taught = model.decoder(batch.targets, *model(batch.features, batch.lengths))
        else:
            taught, _ = model(F.pad(batch.targets, (1, 0)), model.start(len(batch.targets)))
        each = ((taught / self.temperature).softmax(2) * log_probs).sum(2)
        return -(each * predicted_places(batch.targets)).sum()
