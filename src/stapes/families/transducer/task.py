"""Training the transducer."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch
from stapes.families.transducer.config import LossSettings, ModelSettings, fewest_frames
from stapes.families.transducer.greedy import GreedySearch
from stapes.families.transducer.model import Transducer
from stapes.losses.consistency import consistency_loss
from stapes.losses.joiner import Joiner
from stapes.losses.matmul import linear
from stapes.losses.pruned import pruned_transducer_loss
from stapes.losses.transducer import Lattices, transducer_loss
from stapes.scoring.alignment import Alignment
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation


class TransducerTask(Task):
    model: Transducer
    metrics = ("loss", "wer")

    def __init__(
        self, model: Transducer, settings: ModelSettings, loss: LossSettings, data: SpeechData
    ) -> None:
        self.model = model
        self.settings = settings
        self.loss = loss
        self.vocabulary = data.vocabulary
        views = 2 if loss.consistency_weight else 1
        stream, self.excluded = data.training_stream(partial(fewest_frames, settings, loss), views)
        self.streams = {MAIN: stream}
        self.dev = data.dev_stream()

    def updates(self, step: int) -> Sequence[Update]:
        return [Update(self.objective)]

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        hidden, lengths = self.model(batch.features, batch.lengths)
        warm = min(1, context.step / self.loss.warmup_steps) if self.loss.warmup_steps else 1
        return Outcome(self._terms(hidden, lengths, batch.targets, batch.target_lengths, warm))

    def validate(self, batch: SpeechBatch) -> Validation:
        hidden, lengths = self.model(batch.features, batch.lengths)
        found = GreedySearch(self.model).search(hidden, lengths)
        pairs = list(zip(batch.texts, map(self.vocabulary.decode, found), strict=True))
        alignments = [Alignment.of(*pair) for pair in pairs]
        errors, words = sum(a.errors for a in alignments), sum(a.words for a in alignments)

        # An utterance with more tokens than frames counts in the WER, but has no finite loss.
        fits = lengths >= batch.target_lengths * self.settings.monotonic
        counts, loss = batch.target_lengths[fits], 0.0
        if fits.any():
            terms = self._terms(hidden[fits], lengths[fits], batch.targets[fits], counts, warm=1)
            loss = sum(term.weight * term.total.item() for term in terms.values())
        metrics = {"loss": (loss, float((counts + 1).sum())), "wer": (100.0 * errors, float(words))}
        return Validation(metrics, [f"said:  {said}\nheard: {heard}" for said, heard in pairs])

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        return [weight for weight in self.model.encoder.parameters() if weight.dim() == 2]

    def compilable(self) -> Sequence[nn.Module]:
        return self.model.encoder.compilable()

    def _terms(
        self, hidden: Tensor, lengths: Tensor, targets: Tensor, counts: Tensor, warm: float
    ) -> dict[str, Term]:
        model, loss = self.model, self.loss
        output, activation = model.output, self.settings.activation
        joiner = Joiner(output.weight, output.bias, activation, loss.memory_mb, loss.skip_below)
        lattices = Lattices(targets, lengths, counts, self.settings.monotonic)
        encoded, predicted = model.to_joiner(hidden), model.predictor.along(targets)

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
            )
            terms = {
                "transducer": Term(pruned.sum(), "tokens", 0.1 + 0.9 * warm),
                "simple": Term(simple.sum(), "tokens", 1 - (1 - loss.simple_weight) * warm),
            }
        else:
            exact = transducer_loss(joiner, encoded, predicted, lattices)
            terms = {"transducer": Term(exact.sum(), "tokens")}

        if model.ctc is not None:
            log_probs = model.ctc(hidden).log_softmax(-1, dtype=torch.float32).transpose(0, 1)
            ctc = F.ctc_loss(
                log_probs, targets, lengths, counts, reduction="sum", zero_infinity=True
            )
            terms["ctc"] = Term(ctc, "tokens", loss.ctc_weight)
            if loss.consistency_weight and model.training:
                gap = consistency_loss(log_probs.transpose(0, 1), lengths)
                terms["consistency"] = Term(gap, "tokens", loss.consistency_weight)
        return terms
