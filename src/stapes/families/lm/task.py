"""Training a language model by truncated backpropagation through time (BPTT)."""

from collections.abc import Sequence

from torch import Tensor, nn

from stapes.batching.running_text import TextBatch
from stapes.batching.text_data import RunningTextData
from stapes.families.lm.config import LossSettings
from stapes.losses.cross_entropy import smoothed_loss
from stapes.nn.language.config import LanguageModelSettings
from stapes.nn.language.model import LanguageModel
from stapes.nn.padding import valid_frames
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation


class LanguageTask(Task[TextBatch]):
    """Trains next-token prediction, and carries the model's state from batch to batch."""

    model: LanguageModel
    metrics = ("loss",)

    def __init__(
        self,
        model: LanguageModel,
        settings: LanguageModelSettings,
        loss: LossSettings,
        data: RunningTextData,
    ) -> None:
        self.model, self.smoothing = model, loss.smoothing
        self.streams = {MAIN: data.running_text("train", settings.backward)}
        self.dev = data.running_text("dev", settings.backward)

    def updates(self, at: Context) -> Sequence[Update[TextBatch]]:
        return [Update(self.objective)]

    def objective(self, batch: TextBatch, context: Context) -> Outcome:
        state = context.resumed("state", batch.continues, self.model.start(len(batch.tokens)))
        total, state = self._loss(batch, state, self.smoothing)
        return Outcome({"cross_entropy": Term(total, "tokens")}, {"state": state})

    def validate(self, batch: TextBatch) -> Validation:
        total, _ = self._loss(batch, self.model.start(len(batch.tokens)), 0)
        return Validation({"loss": (total.item(), batch.counts["tokens"])})

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        return [weight for weight in self.model.network.parameters() if weight.dim() == 2]

    def _loss(self, batch: TextBatch, state: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        inputs, labels = batch.tokens[:, :-1], batch.tokens[:, 1:]
        log_probs, state = self.model(inputs, state)
        valid = valid_frames(batch.lengths, labels.size(1), labels.device)
        return smoothed_loss(log_probs, labels, valid, smoothing), state
