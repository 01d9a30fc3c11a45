"""The base class of ASR training tasks: their data, validation metrics and CTC loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch, SpeechStream
from stapes.corpus.manifest import Utterance
from stapes.losses.config import CtcLossSettings
from stapes.losses.ctc import consistency_loss, ctc_loss
from stapes.nn.speech_model import SpeechModel
from stapes.scoring.alignment import Alignment
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation

ERROR_RATES = {"wer": "word", "cer": "char"}  # each error rate's unit

Objective = Callable[[SpeechBatch, Context], Outcome]


@dataclass(frozen=True)
class Encoded:
    """A batch after the encoder: what an ASR loss is computed from.

    Attributes:
        hidden: The encoder's output, (B, T, width). Its padding may hold any finite values.
        lengths: Encoder frames in each utterance, (B,), on the CPU.
        targets: Token ids (B, U) without BOS or EOS, padded with the tokenizer's `pad_id`.
        target_lengths: Tokens in each transcript, (B,), on the CPU.
    """

    hidden: Tensor
    lengths: Tensor
    targets: Tensor
    target_lengths: Tensor

    def only(self, rows: Tensor) -> Self:
        """The utterances that `rows` selects, as a boolean mask (B,) or as indices."""
        return type(self)(*(values[rows] for values in vars(self).values()))


class RecognitionTask(Task[SpeechBatch]):
    """Trains an ASR model, and validates it by its loss, WER and CER.

    A subclass defines `terms`, the loss of an encoded batch. If training needs more than the last
    layer's output, it also overrides `objective`; validation still calls `terms`, unless
    `dev_terms` is overridden too.

    Args:
        model: The model, with its heads.
        loss: The recipe's `loss` section. With a `consistency_weight`, each training batch holds
            two differently augmented views of its utterances.
        data: The corpus, from `TrainingCorpus.utterances`.
        fewest_frames: Gives the fewest feature frames that a transcript's tokens need. Shorter
            utterances are left out of training.
        greedy: The search for validation. It maps the encoder's output (B, T, width) and its
            lengths (B,) to a list of hypotheses for each utterance, best first.
        in_order: Make each row of successive batches follow a document, for a model with memory.
    """

    model: SpeechModel
    metrics = ("loss", *ERROR_RATES)
    unit = "utterances"
    """What the loss is averaged over: `utterances` or `tokens`."""

    def __init__(
        self,
        model: SpeechModel,
        loss: CtcLossSettings,
        data: SpeechData,
        fewest_frames: Callable[[Sequence[int]], int],
        greedy: nn.Module,
        in_order: bool = False,
    ) -> None:
        self.model, self.greedy, self.tokenizer = model, greedy, data.tokenizer
        self.data, self.for_scoring = data, data.for_scoring
        self.consistency_weight = loss.consistency_weight
        self.consistency_warmup = loss.consistency_warmup
        self.views = 2 if self.consistency_weight else 1
        self.main, self.excluded = data.training_stream(fewest_frames, self.views, in_order)
        self.streams = {MAIN: self.main}
        self.dev = data.dev_stream()

    def held_out_stream(self, utterances: Sequence[Utterance]) -> SpeechStream:
        """A stream like `dev`, of other utterances."""
        return self.data.other_stream(utterances)

    def terms(self, batch: Encoded, step: int | None) -> dict[str, Term]:
        """Compute the loss. A subclass defines this, and never calls backward.

        Args:
            batch: The encoder's output and the targets.
            step: The number of optimizer steps so far, or None in validation.

        Returns:
            Each term of the loss by its name in the logs, summed over the batch.
        """
        raise NotImplementedError

    def has_loss(self, batch: Encoded) -> Tensor:
        """A mask (B,) of the dev utterances that count in the loss. All count in WER and CER."""
        return batch.lengths > 0

    def updates(self, at: Context) -> Sequence[Update[SpeechBatch]]:
        return [Update(self.with_warmup(self.objective))]

    def with_warmup(self, objective: Objective) -> Objective:
        """The objective, with `loss.consistency_warmup` applied to any term `consistency`."""

        def warmed_up(batch: SpeechBatch, context: Context) -> Outcome:
            outcome = objective(batch, context)
            steps = context.run.steps_in(self.consistency_warmup)
            if context.step >= steps or not (term := outcome.terms.get("consistency")):
                return outcome
            term = replace(term, weight=term.weight * context.step / steps)
            return replace(outcome, terms={**outcome.terms, "consistency": term})

        return warmed_up

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        """The training loss of a batch: by default, `terms` of the encoder's output."""
        return Outcome(self.terms(self.encode(batch), context.step))

    def validate(self, batch: SpeechBatch) -> Validation:
        """Measure a dev batch's loss, and its error rates with the greedy search."""
        encoded = self.encode(batch)
        hypotheses = self.greedy(encoded.hidden, encoded.lengths)
        texts = [self.tokenizer.decode(best.tokens) for best, *_ in hypotheses]
        pairs = list(
            zip(map(self.for_scoring, batch.texts), map(self.for_scoring, texts), strict=True)
        )

        metrics = {}
        for name, unit in ERROR_RATES.items():
            aligned = [Alignment.of(*pair, unit) for pair in pairs]
            metrics[name] = (100.0 * sum(a.errors for a in aligned), sum(a.words for a in aligned))
        samples = [f"said:  {ref}\nheard: {hyp}" for ref, hyp in pairs]
        return Validation.of_terms(*self.dev_terms(batch, encoded), metrics, samples)

    def dev_terms(self, batch: SpeechBatch, encoded: Encoded) -> tuple[Mapping[str, Term], float]:
        """The terms of a dev batch's loss, and the count of `unit` to divide them by."""
        counted = encoded.only(self.has_loss(encoded))
        count = len(counted.lengths)
        terms = self.terms(counted, None) if count else {}
        if self.unit == "tokens":  # each utterance's EOS counts as a token too
            count += int(counted.target_lengths.sum())
        return terms, float(count)

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        return self.model.encoder.hidden_matrices()

    def layer_stacks(self) -> Sequence[Sequence[nn.Module]]:
        return [self.model.encoder.layer_stack()]

    def sharded_layers(self) -> Sequence[nn.Module]:
        return self.model.encoder.layer_stack()[1:]

    def compilable(self) -> Sequence[nn.Module]:
        return self.model.encoder.compilable()

    def ctc_terms(self, head: nn.Module, batch: Encoded, weight: float) -> dict[str, Term]:
        """Compute the CTC loss of a head that maps (B, T, width) to logits (B, T, V).

        Returns:
            The term `ctc`, with this `weight`. In training with `loss.consistency_weight`, also the
                CR-CTC term `consistency`.
        """
        log_probs = head(batch.hidden).log_softmax(-1, dtype=torch.float32)
        blank_id = self.tokenizer.blank_id
        total = ctc_loss(log_probs, batch.lengths, batch.targets, batch.target_lengths, blank_id)
        terms = {"ctc": Term(total, self.unit, weight)}
        if self.consistency_weight and self.model.training:
            divergence = consistency_loss(log_probs, batch.lengths)
            terms["consistency"] = Term(divergence, self.unit, self.consistency_weight)
        return terms

    def encode(self, batch: SpeechBatch) -> Encoded:
        """Run the model's encoder on a batch, and pair its output with the targets."""
        hidden, lengths = self.model(batch.features, batch.lengths)
        return Encoded(hidden, lengths, batch.targets, batch.target_lengths)
