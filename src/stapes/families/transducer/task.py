"""Training the transducer, with the exact RNN-T loss or a pruned one."""

from collections.abc import Mapping

import torch
from pydantic import JsonValue
from torch import Tensor

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch
from stapes.families.transducer.config import TransducerFamily
from stapes.families.transducer.model import Transducer
from stapes.families.transducer.search import GreedySearch
from stapes.losses.joiner import Joiner
from stapes.losses.matmul import linear
from stapes.losses.pruned import ctc_guided_loss, pruned_transducer_loss
from stapes.losses.transducer import Lattices, transducer_loss
from stapes.nn.encoders.config import LstmSettings
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.task import Context, Outcome, Term


class TransducerTask(RecognitionTask):
    """Trains a `Transducer` with the RNN-T loss, and CTC if the model has that head."""

    model: Transducer
    unit = "tokens"

    def __init__(self, model: Transducer, family: TransducerFamily, data: SpeechData) -> None:
        greedy = GreedySearch(model, family.model.validation)
        super().__init__(model, family.loss, data, family.fewest_frames, greedy)
        self.settings, self.loss = family.model, family.loss

    def has_loss(self, batch: Encoded) -> Tensor:
        fewest_frames = batch.target_lengths if self.settings.monotonic else 0
        return batch.lengths >= fewest_frames

    def facts(self) -> Mapping[str, JsonValue]:
        """What the MLPerf log records about the model, under MLPerf's keys."""
        encoder, predictor = self.settings.encoder, self.settings.predictor
        facts: dict[str, JsonValue] = {
            "eval_max_prediction_symbols": self.settings.validation.max_tokens or None
        }
        if isinstance(encoder, LstmSettings) and predictor.type == "lstm":
            parts = "pre_rnn post_rnn pred_embed dec_rnn joint_pred joint_enc joint_net"
            facts["model_weights_initialization_scale"] = encoder.initial_scale
            facts["weights_initialization"] = [*parts.split()]
        return facts

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        is_penalised = context.step >= context.run.steps_in(self.loss.delay_penalty_after)
        penalty = self.loss.delay_penalty if is_penalised else 0.0
        return Outcome(self.terms(self.encode(batch), context.step, penalty))

    def terms(self, batch: Encoded, step: int | None, delay_penalty: float = 0) -> dict[str, Term]:
        model, settings, loss, hidden = self.model, self.settings, self.loss, batch.hidden
        joiner = Joiner(
            model.output.weight,
            model.output.bias,
            settings.activation,
            loss.memory_mb,
            loss.skip_below,
            dropout=settings.joiner_dropout if model.training else 0.0,
        )
        sizes = batch.targets, batch.lengths, batch.target_lengths
        lattices = Lattices(*sizes, settings.monotonic, delay_penalty)
        encoded, predicted = model.to_joiner(hidden), model.predictor.along(batch.targets)

        if model.simple_acoustic is not None and model.simple_language is not None:
            simple, pruned = pruned_transducer_loss(
                joiner,
                encoded,
                predicted,
                linear(hidden, model.simple_acoustic.weight, model.simple_acoustic.bias),
                linear(predicted, model.simple_language.weight, model.simple_language.bias),
                lattices,
                loss.band,
                loss.language_smoothing,
                loss.acoustic_smoothing,
                blank_id=model.blank_id,
            )
            warmed_up = 1 if step is None or step >= loss.warmup_steps else step / loss.warmup_steps
            terms = {
                "transducer": Term(pruned.sum(), "tokens", 0.1 + 0.9 * warmed_up),
                "simple": Term(simple.sum(), "tokens", 1 - (1 - loss.simple_weight) * warmed_up),
            }
        elif loss.type == "ctc_guided":
            assert model.ctc
            with torch.no_grad():
                guide = model.ctc(hidden).log_softmax(-1, dtype=torch.float32)
            guided = ctc_guided_loss(
                joiner, encoded, predicted, guide, lattices, loss.band, blank_id=model.blank_id
            )
            terms = {"transducer": Term(guided.sum(), "tokens")}
        else:
            exact = transducer_loss(joiner, encoded, predicted, lattices, blank_id=model.blank_id)
            terms = {"transducer": Term(exact.sum(), "tokens")}

        if model.ctc is not None:
            terms |= self.ctc_terms(model.ctc, batch, loss.ctc_weight)
        return terms
