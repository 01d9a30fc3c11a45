"""The transducer.

Shapes: J joiner width, V vocabulary size.
"""

from torch import Tensor, nn

from stapes.families.transducer.config import LossSettings, ModelSettings, StatelessSettings
from stapes.families.transducer.predictors import LstmPredictor, StatelessPredictor
from stapes.nn.cmvn import Cmvn
from stapes.nn.speech_model import SpeechModel


class Transducer(SpeechModel):
    def __init__(
        self, settings: ModelSettings, loss: LossSettings, cmvn: Cmvn, vocabulary: int
    ) -> None:
        super().__init__(settings, cmvn)
        width, predictor = self.encoder.width, settings.predictor
        self.to_joiner = nn.Linear(width, settings.joiner)
        self.predictor = (
            StatelessPredictor(vocabulary, predictor, settings.joiner)
            if isinstance(predictor, StatelessSettings)
            else LstmPredictor(vocabulary, predictor, settings.joiner)
        )
        self.activation = nn.ReLU() if settings.activation == "relu" else nn.Tanh()
        self.output = nn.Linear(settings.joiner, vocabulary)
        self.ctc = nn.Linear(width, vocabulary) if loss.ctc_weight else None
        pruned = loss.type == "pruned"
        self.simple_acoustic = nn.Linear(width, vocabulary) if pruned else None
        self.simple_language = nn.Linear(settings.joiner, vocabulary) if pruned else None

    def join(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        """Two (..., J) tensors, broadcast, to logits (..., V)."""
        return self.output(self.activation(encoded + predicted))
