"""Training Tacotron2."""

from collections.abc import Sequence

from torch import nn

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch
from stapes.errors import StapesError
from stapes.families.tacotron.config import LossSettings, ModelSettings
from stapes.families.tacotron.model import Tacotron
from stapes.synthesis.task import FrameTask, Source


class TacotronTask(FrameTask):
    model: Tacotron

    def __init__(
        self, model: Tacotron, settings: ModelSettings, loss: LossSettings, data: SpeechData
    ) -> None:
        super().__init__(model, loss, data)
        self.tokens = data.vocabulary.tokens
        model.longest.fill_(int(self.main.tokens[self.members].max()))
        if not model.longest:
            raise StapesError(f"{data.folder}: has no transcripts. Give a corpus with its text.")

    def source(self, batch: SpeechBatch) -> Source:
        return self.model(
            batch.targets, batch.target_lengths, self.model.voices.of(batch.utterances)
        )

    def labels(self, batch: SpeechBatch, row: int, count: int) -> list[str]:
        tokens = batch.targets[row, : count - 2].tolist()
        return ["(start)", *(self.tokens[token] for token in tokens), "(end)"]

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        encoder = self.model.encoder
        own = [w for w in encoder.parameters() if w.dim() > 1 and w is not encoder.embedding.weight]
        return [*own, *self.model.decoder.hidden_matrices()]
