"""Training with CTC alone."""

from dataclasses import replace
from functools import partial

from stapes.batching.data import SpeechData
from stapes.families.ctc.config import LossSettings, ModelSettings, fewest_frames
from stapes.families.ctc.model import CtcModel
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.search.ctc import CtcGreedy
from stapes.task import Term
from stapes.text.vocabulary import UNKNOWN


class CtcTask(RecognitionTask):
    model: CtcModel

    def __init__(
        self, model: CtcModel, settings: ModelSettings, loss: LossSettings, data: SpeechData
    ) -> None:
        fewest = partial(fewest_frames, settings, loss)
        super().__init__(model, loss, data, fewest, CtcGreedy(model.ctc))
        self.predicts_unknown = settings.predicts_unknown

    def terms(self, batch: Encoded, step: int | None) -> dict[str, Term]:
        if not self.predicts_unknown:
            unknown = batch.targets == UNKNOWN
            batch = replace(
                batch,
                targets=batch.targets.gather(1, unknown.int().argsort(dim=1, stable=True)),
                target_lengths=batch.target_lengths - unknown.sum(1).cpu(),
            )
        return self.ctc_terms(self.model.ctc, batch, 1.0)
