"""Training a sentence's vector to predict the sentences on each side."""

from collections.abc import Sequence

from torch import nn

from stapes.batching.sentences import SentenceBatch
from stapes.batching.text_data import TextData
from stapes.families.skip_thought.config import LossSettings
from stapes.families.skip_thought.model import SkipThought
from stapes.losses.cross_entropy import sentence_loss
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation


class SkipThoughtTask(Task[SentenceBatch]):
    """Sums the cross-entropies of the previous and of the next sentence."""

    model: SkipThought
    metrics = ("loss",)

    def __init__(self, model: SkipThought, loss: LossSettings, data: TextData) -> None:
        self.model, self.smoothing, self.excluded = model, loss.smoothing, data.excluded
        self.streams, self.dev = {MAIN: data.neighbours("train")}, data.neighbours("dev")

    def updates(self, at: Context) -> Sequence[Update[SentenceBatch]]:
        return [Update(self.objective)]

    def objective(self, batch: SentenceBatch, context: Context) -> Outcome:
        return Outcome(self._terms(batch, self.smoothing))

    def validate(self, batch: SentenceBatch) -> Validation:
        return Validation.of_terms(self._terms(batch, 0), batch.counts["tokens"])

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        parts = self.model.encoder, self.model.before, self.model.after
        return [weight for part in parts for weight in part.parameters() if weight.dim() == 2]

    def _terms(self, batch: SentenceBatch, smoothing: float) -> dict[str, Term]:
        vectors, terms = self.model(batch.source), {}
        for name, tokens in zip(("before", "after"), batch.targets, strict=True):
            log_probs = self.model.predict(vectors, tokens, following=name == "after")
            total = sentence_loss(log_probs, tokens, smoothing, self.model.boundary_id)
            terms[name] = Term(total, "tokens")
        return terms
