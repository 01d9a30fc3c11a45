"""Training a recogniser: its data, its dev metrics, and the CTC terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch
from stapes.losses.config import CtcLossSettings
from stapes.losses.consistency import consistency_loss
from stapes.losses.ctc import ctc_loss
from stapes.nn.speech_model import SpeechModel
from stapes.scoring.alignment import Alignment
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation

RATES = {"wer": "word", "cer": "char"}


@dataclass(frozen=True)
class Encoded:
    """A batch after the encoder."""

    hidden: Tensor  # (utterances, frames, width)
    lengths: Tensor
    targets: Tensor  # (utterances, tokens), padded with blanks
    target_lengths: Tensor

    def only(self, rows: Tensor) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))


class RecognitionTask(Task):
    model: SpeechModel
    metrics = ("loss", *RATES)
    unit = "utterances"  # what the loss is a mean over

    def __init__(
        self,
        model: SpeechModel,
        loss: CtcLossSettings,
        data: SpeechData,
        fewest_frames: Callable[[Sequence[int]], int],
        greedy: nn.Module,
        in_order: bool = False,
    ) -> None:
        """`greedy` is the search that validation uses."""
        self.model, self.greedy, self.vocabulary = model, greedy, data.vocabulary
        self.consistency_weight = loss.consistency_weight
        self.views = 2 if self.consistency_weight else 1
        self.main, self.excluded = data.training_stream(fewest_frames, self.views, in_order)
        self.streams = {MAIN: self.main}
        self.dev = data.dev_stream()

    def terms(self, batch: Encoded, step: int | None) -> dict[str, Term]:
        """For a task whose loss needs no more than that. `step` is None in validation."""
        raise NotImplementedError

    def has_loss(self, batch: Encoded) -> Tensor:
        """Which dev utterances count in the loss. All count in the error rates."""
        return batch.lengths > 0

    def updates(self, at: Context) -> Sequence[Update]:
        return [Update(self.objective)]

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        return Outcome(self.terms(self.encode(batch), context.step))

    def validate(self, batch: SpeechBatch) -> Validation:
        encoded = self.encode(batch)
        found = self.greedy(encoded.hidden, encoded.lengths)
        texts = [self.vocabulary.decode(best.tokens) for best, *_ in found]
        pairs = list(zip(batch.texts, texts, strict=True))

        metrics = {"loss": self.dev_loss(batch, encoded)}
        for name, unit in RATES.items():
            aligned = [Alignment.of(*two, unit) for two in pairs]
            metrics[name] = (100.0 * sum(a.errors for a in aligned), sum(a.words for a in aligned))
        return Validation(metrics, [f"said:  {said}\nheard: {heard}" for said, heard in pairs])

    def dev_loss(self, batch: SpeechBatch, encoded: Encoded) -> tuple[float, float]:
        counted = encoded.only(self.has_loss(encoded))
        count = len(counted.lengths)
        terms = self.terms(counted, None).values() if count else ()
        count += int(counted.target_lengths.sum()) if self.unit == "tokens" else 0
        return sum(term.weight * term.total.item() for term in terms), float(count)

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        return self.model.encoder.hidden_matrices()

    def compilable(self) -> Sequence[nn.Module]:
        return self.model.encoder.compilable()

    def ctc_terms(self, head: nn.Module, batch: Encoded, weight: float) -> dict[str, Term]:
        log_probs = head(batch.hidden).log_softmax(-1, dtype=torch.float32)
        total = ctc_loss(log_probs, batch.lengths, batch.targets, batch.target_lengths)
        terms = {"ctc": Term(total, self.unit, weight)}
        if self.consistency_weight and self.model.training:
            gap = consistency_loss(log_probs, batch.lengths)
            terms["consistency"] = Term(gap, self.unit, self.consistency_weight)
        return terms

    def encode(self, batch: SpeechBatch) -> Encoded:
        hidden, lengths = self.model(batch.features, batch.lengths)
        return Encoded(hidden, lengths, batch.targets, batch.target_lengths)
