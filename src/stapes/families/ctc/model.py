"""The CTC model."""

import torch
from torch import Tensor, nn

from stapes.families.ctc.config import LossSettings, ModelSettings
from stapes.nn.cmvn import Cmvn
from stapes.nn.speech_model import SpeechModel


class HeadWithoutUnknown(nn.Module):
    """It has no weights for `<unk>`, whose logit is too low ever to be chosen."""

    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.known = nn.Linear(width, vocabulary - 1)

    def forward(self, hidden: Tensor) -> Tensor:
        logits = self.known(hidden)
        blank = logits[..., :1]
        return torch.cat([blank, torch.full_like(blank, -1e4), logits[..., 1:]], -1)


class CtcModel(SpeechModel):
    def __init__(
        self, settings: ModelSettings, loss: LossSettings, cmvn: Cmvn, vocabulary: int
    ) -> None:
        super().__init__(settings, cmvn)
        head = nn.Linear if settings.predicts_unknown else HeadWithoutUnknown
        self.ctc = head(self.encoder.width, vocabulary)
        nn.init.xavier_uniform_(next(self.ctc.parameters()))
