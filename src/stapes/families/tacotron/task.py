"""Training Tacotron2."""

from collections.abc import Sequence

from torch import nn

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch
from stapes.errors import StapesError
from stapes.families.tacotron.model import Tacotron
from stapes.synthesis.config import FrameLossSettings
from stapes.synthesis.task import FrameTask, Source


class TacotronTask(FrameTask):
    """Trains Tacotron2 to predict each utterance's mel frames from its transcript."""

    model: Tacotron

    def __init__(self, model: Tacotron, loss: FrameLossSettings, data: SpeechData) -> None:
        super().__init__(model, loss, data)
        self.tokens = data.tokenizer.tokens
        model.longest.fill_(int(self.main.tokens[self.members].max()))
        if not model.longest:
            raise StapesError(f"{data.folder}: has no transcripts. Give a corpus with its text.")

    def source(self, batch: SpeechBatch) -> Source:
        return self.model(
            batch.targets, batch.target_lengths, self.model.voices.of(batch.utterances)
        )

    def labels(self, batch: SpeechBatch, row: int, count: int) -> list[str]:
        """The names of one utterance's `count` encoder positions, for its attention plot."""
        tokens = batch.targets[row, : count - 2].tolist()
        return ["(start)", *(self.tokens[token] for token in tokens), "(end)"]

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        encoder = self.model.encoder
        in_encoder = [
            w for w in encoder.parameters() if w.dim() > 1 and w is not encoder.embedding.weight
        ]
        return [*in_encoder, *self.model.decoder.hidden_matrices()]
