"""Training with joint CTC and attention (Kim et al., 2017)."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.data import SpeechData
from stapes.families.attention.beam import AttentionBeam
from stapes.families.attention.config import LossSettings, ModelSettings, fewest_frames
from stapes.families.attention.model import AttentionModel
from stapes.losses.smoothing import smoothed_loss
from stapes.nn.decoder import Decoder, reversed_sentences
from stapes.nn.padding import valid_frames
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.search.ctc import CtcGreedy
from stapes.search.hotwords import Hotwords
from stapes.task import Term


class AttentionTask(RecognitionTask):
    model: AttentionModel

    def __init__(
        self, model: AttentionModel, settings: ModelSettings, loss: LossSettings, data: SpeechData
    ) -> None:
        none = Hotwords([], len(data.vocabulary), 0)
        greedy = CtcGreedy(model.ctc) if model.ctc else AttentionBeam(model.decoder, 1, none)
        super().__init__(model, loss, data, partial(fewest_frames, settings, loss), greedy)
        self.loss = loss

    def terms(self, batch: Encoded, step: int | None) -> dict[str, Term]:
        model, rest, reverse = self.model, 1 - self.loss.ctc_weight, self.loss.reverse_weight
        forwards = self._decoder_loss(model.decoder, batch.targets, batch)
        terms = {"attention": Term(forwards, self.unit, rest * (1 - reverse))}
        if model.reverse_decoder:
            targets = reversed_sentences(batch.targets)
            backwards = self._decoder_loss(model.reverse_decoder, targets, batch)
            terms["reverse"] = Term(backwards, self.unit, rest * reverse)
        if model.ctc:
            terms |= self.ctc_terms(model.ctc, batch, self.loss.ctc_weight)
        return terms

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        decoders = filter(None, (self.model.decoder, self.model.reverse_decoder))
        weights = (weight for decoder in decoders for weight in decoder.layers.parameters())
        return [*super().hidden_matrices(), *(weight for weight in weights if weight.dim() == 2)]

    def _decoder_loss(self, decoder: Decoder, targets: Tensor, batch: Encoded) -> Tensor:
        log_probs = decoder(targets, batch.hidden, batch.lengths)
        valid = valid_frames(batch.target_lengths + 1, log_probs.size(1), log_probs.device)
        return smoothed_loss(log_probs, F.pad(targets, (0, 1)), valid, self.loss.smoothing)
