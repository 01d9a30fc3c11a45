"""The transducer's networks.

Shapes: B utterances, T encoder frames, U labels, J joiner width, V vocabulary size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.transducer.config import LossSettings, ModelSettings
from stapes.nn.cmvn import Cmvn
from stapes.nn.conformer import ConformerEncoder
from stapes.nn.splice import Splice


class Predictor(nn.Module):
    """Stateless (Ghodsi et al., 2020): the sum of an embedding for each of the latest tokens."""

    offsets: Tensor

    def __init__(self, vocabulary: int, context: int, width: int) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Embedding(context * vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.register_buffer("offsets", torch.arange(context) * vocabulary, persistent=False)

    def forward(self, latest: Tensor) -> Tensor:
        """(..., context) tokens, oldest first, to (..., J). Blanks stand before the first."""
        return self.embedding(latest + self.offsets).sum(-2)

    def along(self, targets: Tensor) -> Tensor:
        """(B, U) labels to the (B, U + 1, J) predictions before and after each."""
        return self.forward(F.pad(targets, (self.context, 0)).unfold(1, self.context, 1))


class Transducer(nn.Module):
    def __init__(
        self, settings: ModelSettings, loss: LossSettings, cmvn: Cmvn, vocabulary: int
    ) -> None:
        super().__init__()
        width = settings.encoder.width
        self.cmvn = cmvn
        self.splice = Splice(settings.splice)
        self.encoder = ConformerEncoder(len(cmvn.mean) * settings.splice.width, settings.encoder)
        self.to_joiner = nn.Linear(width, settings.joiner)
        self.predictor = Predictor(vocabulary, settings.context, settings.joiner)
        self.activation = nn.ReLU() if settings.activation == "relu" else nn.Tanh()
        self.output = nn.Linear(settings.joiner, vocabulary)
        self.ctc = nn.Linear(width, vocabulary) if loss.ctc_weight else None
        pruned = loss.type == "pruned"
        self.simple_acoustic = nn.Linear(width, vocabulary) if pruned else None
        self.simple_language = nn.Linear(settings.joiner, vocabulary) if pruned else None

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Raw features (B, frames, bins) to the encoder's output and its lengths."""
        features, lengths = self.splice(self.cmvn(features, lengths), lengths)
        return self.encoder(features, lengths)

    def join(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        """Two (..., J) tensors, broadcast, to logits (..., V)."""
        return self.output(self.activation(encoded + predicted))
