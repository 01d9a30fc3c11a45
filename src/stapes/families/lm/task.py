"""Training a language model by truncated backpropagation through time (BPTT)."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from stapes.batching.running_text import TextBatch
from stapes.batching.text_data import RunningTextData
from stapes.families.lm.config import LossSettings
from stapes.losses.cross_entropy import smoothed_loss
from stapes.nn.language.config import LanguageModelSettings
from stapes.nn.language.model import LanguageModel, TransformerNetwork
from stapes.nn.padding import valid_frames
from stapes.task import MAIN, Context, Outcome, Picture, Task, Term, Update, Validation

TERM = "cross_entropy"
PLOTTED_TOKENS = 40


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
        self.tokens, self.excluded = data.tokenizer.tokens, data.excluded

    def updates(self, at: Context) -> Sequence[Update[TextBatch]]:
        return [Update(self.objective)]

    def objective(self, batch: TextBatch, context: Context) -> Outcome:
        state = context.resumed("state", batch.continues, self.model.start(len(batch.tokens)))
        log_probs, state = self.model(batch.tokens[:, :-1], state)
        terms = self._terms(log_probs, batch, self.smoothing)
        return Outcome(
            terms, {"state": state}, self._terms(log_probs.detach(), batch, 0)[TERM].total
        )

    def validate(self, batch: TextBatch) -> Validation:
        log_probs, _ = self.model(batch.tokens[:, :-1], self.model.start(len(batch.tokens)))
        return Validation.of_terms(self._terms(log_probs, batch, 0), batch.counts["tokens"])

    def pictures(self, batch: TextBatch) -> Mapping[str, Picture]:
        """A Transformer's attention in its last layer, over the first tokens of each text."""
        if not isinstance(network := self.model.network, TransformerNetwork):
            return {}
        tokens = batch.tokens[:, : min(PLOTTED_TOKENS, int(batch.lengths.min()))]
        weights = network.attention_weights(self.model.embedding(tokens))
        return {
            f"attention {key}": Picture(
                values=own.double().round(decimals=3).tolist(),
                rows=[self.tokens[token] for token in row],
                columns="position attended to",
            )
            for key, own, row in zip(batch.ids, weights, tokens.tolist(), strict=True)
        }

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        return [weight for weight in self.model.network.parameters() if weight.dim() == 2]

    def sharded_layers(self) -> Sequence[nn.Module]:
        network = self.model.network
        return list(network.stack.layers) if isinstance(network, TransformerNetwork) else ()

    def _terms(self, log_probs: Tensor, batch: TextBatch, smoothing: float) -> dict[str, Term]:
        labels = batch.tokens[:, 1:]
        valid = valid_frames(batch.lengths, labels.size(1), labels.device)
        return {TERM: Term(smoothed_loss(log_probs, labels, valid, smoothing), "tokens")}
