"""The attention model."""

from torch import Tensor, nn

from stapes.families import Materials
from stapes.families.attention.config import SUBTASKS, LossSettings, ModelSettings
from stapes.nn.decoders.config import plain
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.decoders.fusion import Fusion
from stapes.nn.language.model import LanguageModel
from stapes.nn.lstm import Blstm
from stapes.nn.speech_model import SpeechModel


class Subtask(nn.Module):
    """The heads of a task on a lower layer, which only training uses."""

    def __init__(
        self, name: str, width: int, vocabulary: int, model: ModelSettings, loss: LossSettings
    ) -> None:
        super().__init__()
        own, weights, decoder = getattr(model, name), getattr(loss, name), model.decoder
        self.layer, self.norm = own.layer, nn.LayerNorm(width)
        self.private = Blstm(width, width, decoder.dropout) if own.private_layer else None
        self.ctc = nn.Linear(width, vocabulary) if weights.ctc else None
        self.decoder = None
        if weights.attention:
            self.decoder = Decoder(vocabulary, width, plain(decoder, decoder.layers))

    def forward(self, levels: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """What its heads read, and the lengths."""
        hidden, lengths = levels[self.layer - 1]
        hidden = self.norm(hidden)
        if self.private is not None:
            hidden = self.private(hidden, lengths)
        return hidden, lengths


class AttentionModel(SpeechModel):
    def __init__(self, settings: ModelSettings, loss: LossSettings, materials: Materials) -> None:
        super().__init__(settings, materials.cmvn)
        width, vocabulary, others = (
            self.encoder.width,
            len(materials.vocabulary),
            materials.vocabulary.others,
        )
        self.ctc = nn.Linear(width, vocabulary) if loss.ctc_weight else None
        self.decoder = Decoder(vocabulary, width, settings.decoder)
        self.reverse_decoder, self.reverse_weight = None, loss.reverse_weight
        if layers := settings.reverse_layers:
            self.reverse_decoder = Decoder(vocabulary, width, plain(settings.decoder, layers))
        self.subtasks = nn.ModuleDict()
        for name in (name for name in SUBTASKS if getattr(settings, name).layer):
            self.subtasks[name] = Subtask(name, width, len(others[name]), settings, loss)
        if materials.fused_lm:
            sizes = self.decoder.core.width, self.decoder.output.in_features
            lm = LanguageModel(materials.fused_lm, vocabulary)
            self.decoder.fuse(Fusion(lm, *sizes, from_logits=settings.fused_part == "logits"))
