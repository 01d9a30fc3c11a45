"""Fine-tuning Parakeet, with the TDT loss or the RNN-T loss."""

import logging
from collections import Counter

import numpy as np

from stapes.batching.data import SpeechData
from stapes.errors import StapesError, some_of
from stapes.families.parakeet.config import ParakeetFamily
from stapes.families.parakeet.model import Parakeet
from stapes.families.parakeet.search import GreedySearch
from stapes.losses.config import CtcLossSettings
from stapes.losses.joiner import Joiner
from stapes.losses.tdt import tdt_loss
from stapes.losses.transducer import Lattices, transducer_loss
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.task import Term

log = logging.getLogger(__name__)

MOST_UNSPELT = 0.2  # of the training text's characters; more shows a script that the model lacks


class ParakeetTask(RecognitionTask):
    """Trains a `Parakeet` with the loss that it was published with."""

    model: Parakeet
    unit = "tokens"

    def __init__(self, model: Parakeet, family: ParakeetFamily, data: SpeechData) -> None:
        _check_spelling(data, family.model.pretrained)
        greedy = GreedySearch(model.head)
        super().__init__(model, CtcLossSettings(), data, family.fewest_frames, greedy)
        self.settings, self.loss = family.model, family.loss

    def terms(self, batch: Encoded, step: int | None) -> dict[str, Term]:
        model, loss, head = self.model, self.loss, self.model.head
        # Drawn from the step, so that all its processes and accumulated batches agree.
        uses_durations = head.durations and (
            step is None or np.random.default_rng(step).random() >= loss.omega
        )
        outputs = slice(None if uses_durations else head.tokens)
        joiner = Joiner(
            head.output.weight[outputs],
            head.output.bias[outputs],
            model.published.hidden_act,
            loss.memory_mb,
            loss.skip_below,
            dropout=self.settings.joiner_dropout if model.joint.training else 0.0,
        )
        sides = head.to_joiner(batch.hidden), head.predictor.along(batch.targets)
        lattices = Lattices(batch.targets, batch.lengths, batch.target_lengths)
        blank = head.predictor.blank_id
        if uses_durations:
            sigma = 0.0 if step is None else loss.sigma
            losses = tdt_loss(joiner, *sides, lattices, head.durations, blank_id=blank, sigma=sigma)
        else:
            losses = transducer_loss(joiner, *sides, lattices, blank_id=blank)
        return {"transducer": Term(losses.sum(), "tokens")}


def _check_spelling(data: SpeechData, model: str) -> None:
    """Name the characters that the tokenizer lacks. Raises StapesError if they are too many."""
    counts, tokenizer = Counter[str](), data.tokenizer
    for utterance in data.split("train"):
        counts.update("".join(utterance.text.split()))
    lacking = [c for c, _ in counts.most_common() if tokenizer.unk_id in tokenizer.encode(c)]
    if not lacking:
        return
    share = sum(counts[c] for c in lacking) / counts.total()
    problem = (
        f"the tokenizer of {model} cannot spell {share:.2%} of the training text's characters: "
        f"{some_of([f'{c!r} ({counts[c]})' for c in lacking])}"
    )
    if share > MOST_UNSPELT:
        raise StapesError(
            f"{data.folder}: {problem}. Put its encoder under a new vocabulary: "
            f"train_rnnt_pretrained, with model.encoder.pretrained={model}."
        )
    log.warning("%s: %s. The model will write nothing in their place.", data.folder, problem)
