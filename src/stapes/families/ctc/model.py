"""Connectionist temporal classification (CTC; Graves et al., 2006): the model and its task."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from stapes.batching.data import SpeechData
from stapes.families.ctc.config import CtcFamily, ModelSettings
from stapes.nn.cmvn import Cmvn
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.search.ctc import CtcGreedy
from stapes.task import Term
from stapes.text.tokenizer import Tokenizer


class HeadWithoutUnknown(nn.Module):
    """A CTC head with no weights for `<unk>`, whose logit is fixed too low ever to be chosen."""

    def __init__(self, width: int, vocab_size: int, unk_id: int) -> None:
        super().__init__()
        self.known, self.unk_id = nn.Linear(width, vocab_size - 1), unk_id

    def forward(self, hidden: Tensor) -> Tensor:
        logits = self.known(hidden)
        unknown = torch.full_like(logits[..., :1], -1e4)
        return torch.cat([logits[..., : self.unk_id], unknown, logits[..., self.unk_id :]], -1)


class CtcModel(SpeechModel):
    """An encoder, which `forward` runs, and a linear head `ctc` from its output to logits."""

    def __init__(self, settings: ModelSettings, cmvn: Cmvn, tokenizer: Tokenizer) -> None:
        super().__init__(settings, cmvn)
        self.ctc = (
            nn.Linear(self.encoder.width, len(tokenizer))
            if settings.predicts_unknown
            else HeadWithoutUnknown(self.encoder.width, len(tokenizer), tokenizer.unk_id)
        )
        nn.init.xavier_uniform_(next(self.ctc.parameters()))


class CtcTask(RecognitionTask):
    """Trains a `CtcModel` with the CTC loss."""

    model: CtcModel

    def __init__(self, model: CtcModel, family: CtcFamily, data: SpeechData) -> None:
        greedy = CtcGreedy(model.ctc, blank_id=data.tokenizer.blank_id)
        super().__init__(model, family.loss, data, family.fewest_frames, greedy)
        self.predicts_unknown = family.model.predicts_unknown

    def terms(self, batch: Encoded, step: int | None) -> dict[str, Term]:
        if not self.predicts_unknown:
            # A stable sort moves each `<unk>` to the end, beyond the shortened length.
            unknown = batch.targets == self.tokenizer.unk_id
            lengths = batch.target_lengths.to(unknown.device, non_blocking=True)
            batch = replace(
                batch,
                targets=batch.targets.gather(1, unknown.int().argsort(dim=1, stable=True)),
                target_lengths=lengths - unknown.sum(1),
            )
        return self.ctc_terms(self.model.ctc, batch, 1.0)
