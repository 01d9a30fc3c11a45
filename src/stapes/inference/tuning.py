"""Tuning an ASR model's search on a dev set, by coordinate descent on its word errors.

A dev set of a few hundred words favours some setting by chance. So a change is made only if it
saves more errors than one standard error of the paired difference.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from stapes.bundle import Bundle
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.families.building import Helpers
from stapes.inference.sets import batches_by_length
from stapes.recognition.inputs import FeatureBatches
from stapes.recognition.recogniser import Recogniser, audible
from stapes.scoring.alignment import Alignment
from stapes.search.config import SearchSettings
from stapes.search.kneser_ney import KneserNey
from stapes.text.normalise import IS_CJK, UNKNOWN_WORD, Normaliser
from stapes.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

Changes = Mapping[str, object]  # new values for settings of `decode`

# The values that are tried, a rung at a time from the recipe's.
LADDERS: dict[str, Sequence[float]] = {
    "lm_weight": (0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8, 1),
    "length_bonus": (-1, -0.5, 0, 0.5, 1, 1.5, 2, 3),
    "blank_penalty": (0, 0.5, 1, 2),
    "ctc_weight": (0, 0.3, 0.5, 0.7),
}
BEAMS = (4, 8, 16, 32)
AUTO_CTC_WEIGHT = 0.5
# An LM makes every token dearer, so it helps only together with a bonus.
LM_STARTS: Sequence[Changes] = (
    {"lm_weight": 0.15, "length_bonus": 0.5},
    {"lm_weight": 0.3, "length_bonus": 1},
)
ROUNDS = 2
SEARCHED_TOGETHER = 48  # utterances; a search's time goes mostly by its steps, whatever their size
WORD_ORDER, TOKEN_ORDER = 3, 5
# With the n-grams that occur once, a bundle would give away the sentences that it was trained on.
FEWEST_OCCURRENCES = 2


@dataclass(frozen=True)
class Trial:
    """A search, and the errors (utterances,) that it made."""

    decode: SearchSettings
    errors: NDArray[np.int64]

    @property
    def total(self) -> int:
        return int(self.errors.sum())

    def clearly_beats(self, other: "Trial") -> bool:
        """Whether it saves more errors than the standard error, were neither of them better."""
        saved = other.errors - self.errors
        return bool(saved.sum() > np.sqrt(np.square(saved).sum()))


class DevSet:
    """Tries searches on some utterances. Their features are computed, and encoded, only once.

    Args:
        bundle: An ASR model.
        utterances: With transcripts as the model was trained to write them.
        decode: The search to start from, which decides how they are encoded.

    Attributes:
        words: The number of words in the references, with Chinese and Japanese by character.
    """

    @torch.inference_mode()
    def __init__(
        self, bundle: Bundle, utterances: Sequence[Utterance], decode: SearchSettings
    ) -> None:
        recipe, batches = bundle.blueprint.recipe, batches_by_length(utterances)
        self.start, self.helpers = decode, dict[str, Helpers]()
        self.normalise: Callable[[str], str] = str
        if scored_as := recipe.scoring_text:
            self.normalise = Normaliser(recipe.prepare.text.model_copy(update=scored_as))
        self.references = [self.normalise(u.text) for batch in batches for u in batch]
        self.words = sum(Alignment.of(text, "", "mixed").words for text in self.references)
        speakers = {utterance.speaker for utterance in utterances}
        features = FeatureBatches(self._recogniser(bundle, decode), utterances, speakers)
        self.features = [audible(*each) for each in features(batches)]
        self.use(bundle)

    @torch.inference_mode()
    def use(self, bundle: Bundle) -> None:
        """Go on with other weights of the same model."""
        bundle.model.to(self.features[0][0].device)
        self.bundle, model = bundle, self._recogniser(bundle, self.start).model
        batches = (model(*each, self.start.chunk, self.start.left_chunks) for each in self.features)
        rows = [row[:length] for batch in batches for row, length in zip(*batch, strict=True)]
        groups = (
            rows[at : at + SEARCHED_TOGETHER] for at in range(0, len(rows), SEARCHED_TOGETHER)
        )
        self.encoded = [
            (pad_sequence(group, batch_first=True), torch.tensor(list(map(len, group))))
            for group in groups
        ]

    @torch.inference_mode()
    def trial(self, decode: SearchSettings) -> Trial:
        """Decode the utterances with a search."""
        recogniser = self._recogniser(self.bundle, decode)
        best = (nbest[0] for batch in self.encoded for nbest in recogniser.search(*batch))
        texts = (self.normalise(recogniser.spell(hypothesis.tokens)) for hypothesis in best)
        pairs = zip(self.references, texts, strict=True)
        return Trial(decode, np.array([Alignment.of(*pair, "mixed").errors for pair in pairs]))

    def rate(self, trial: Trial) -> float:
        """A trial's error rate, in percent."""
        return 100 * trial.total / max(self.words, 1)

    def _recogniser(self, bundle: Bundle, decode: SearchSettings) -> Recogniser:
        if decode.lm not in self.helpers:
            self.helpers[decode.lm] = bundle.load_helpers(decode)
        recogniser = bundle.with_helpers(decode, self.helpers[decode.lm])
        assert isinstance(recogniser, Recogniser)
        return recogniser


def tune_average(dev: DevSet, best: Trial, others: Mapping[Path, str]) -> tuple[Trial, Path | None]:
    """Try other averages of a run's checkpoints, and leave `dev` with the best model.

    Args:
        dev: The utterances, with the model to beat.
        best: That model's trial.
        others: The bundles to try, each with the epochs in it, for the log.

    Returns:
        The best trial, and the folder of its bundle if that is one of the others.
    """
    winner, folder = dev.bundle, None
    for candidate, epochs in others.items():
        dev.use(Bundle.load(candidate))
        if (trial := dev.trial(best.decode)).clearly_beats(best):
            best, winner, folder = trial, dev.bundle, candidate
            log.info("Another average (epoch %s) takes the dev WER to %.2f", epochs, dev.rate(best))
    if dev.bundle is not winner:
        dev.use(winner)
    return best, folder


def tune_search(dev: DevSet, best: Trial, tuned: Collection[str], lms: Sequence[Path]) -> Trial:
    """Improve on a trial, and log each change that is made.

    Args:
        dev: The utterances.
        best: The trial of the search to start from.
        tuned: The settings of `decode` that may change.
        lms: ARPA files to try, if the search has no language model.
    """
    tried = {best.decode.model_dump_json(): best}

    def trials(candidates: Sequence[Changes]) -> Iterator[Trial]:
        for changes in candidates:
            allowed = {name: value for name, value in changes.items() if name in tuned}
            try:
                decode = dev.bundle.search_settings(best.decode, allowed)
            except StapesError:  # as for an LM weight without an LM, or a bonus in greedy search
                continue
            assert isinstance(decode, SearchSettings)
            try:
                if (key := decode.model_dump_json()) not in tried:
                    tried[key] = dev.trial(decode)
            except StapesError as error:
                log.warning("%s was not tried: %s", describe(allowed), error)
                continue
            yield tried[key]

    def move(candidates: Sequence[Changes]) -> bool:
        nonlocal best
        winners = [trial for trial in trials(candidates) if trial.clearly_beats(best)]
        if winners:
            before, best = best, min(winners, key=lambda trial: trial.total)
            changes = describe(changes_from(before.decode, best.decode))
            log.info("%s takes the dev WER to %.2f", changes, dev.rate(best))
        return bool(winners)

    if best.decode.lm:
        move(LM_STARTS)
    else:
        move([{"lm": path, **start} for path in lms for start in LM_STARTS])
    for _ in range(ROUNDS):
        at_start = best
        for name in filter(tuned.__contains__, LADDERS):
            while best.total and move(_neighbours(best.decode, name)):
                pass
        if best is at_start:
            break
    for beam in BEAMS:  # last, since every later trial would pay for a wider one
        if beam > best.decode.beam and not (best.total and move([{"beam": beam}])):
            break
    return best


def _neighbours(decode: SearchSettings, name: str) -> list[Changes]:
    """The next values of a setting, below and above its present one."""
    value = AUTO_CTC_WEIGHT if getattr(decode, name) == "auto" else getattr(decode, name)
    below = [rung for rung in LADDERS[name] if rung < value][-1:]
    above = [rung for rung in LADDERS[name] if rung > value][:1]
    neighbours: list[Changes] = [{name: rung} for rung in below + above]
    if name == "lm_weight":
        neighbours += [{name: rung, "length_bonus": decode.length_bonus + 0.5} for rung in above]
    return neighbours


def changes_from(before: SearchSettings, after: SearchSettings) -> dict[str, object]:
    """The settings in which a search differs from an earlier one. An LM is given by its name."""
    changes = {name: value for name, value in after if value != getattr(before, name)}
    return changes | {"lm": Path(after.lm).stem} if "lm" in changes else changes


def describe(changes: Changes) -> str:
    """Changes to `decode` as a user would write them."""
    return " ".join(f"decode.{name}={value}" for name, value in changes.items())


def write_language_models(texts: Sequence[str], tokenizer: Tokenizer, folder: Path) -> list[Path]:
    """Estimate n-gram models of some texts, over words and over tokens, and return their files."""
    words = [text.split() for text in texts]
    tokens = [[tokenizer.tokens[token] for token in row] for row in tokenizer.encode_all([*texts])]
    models = {"token_ngrams": (tokens, TOKEN_ORDER)}
    # Chinese and Japanese have no spaces, so their "words" would be whole sentences.
    if tokenizer.kind != "word" and not any(map(IS_CJK.search, texts)):
        models["word_ngrams"] = words, WORD_ORDER
    for name, (sentences, order) in models.items():
        units = {UNKNOWN_WORD}.union(*sentences)
        KneserNey(sentences, units, order, FEWEST_OCCURRENCES).write_arpa(folder / f"{name}.arpa")
    return [folder / f"{name}.arpa" for name in models]
