"""Filtering out the utterances that a recipe cannot train on. Needs no torch and no features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from stapes.audio.config import FrontEndSettings
from stapes.batching.config import UtteranceBatchSettings
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.losses.config import ctc_frames
from stapes.text.tokenizer import Tokenizer

UNTRANSLATED = "it has no translation"
CHUNK = 500  # utterances that are encoded at once

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Screened:
    """The result of filtering. Each array has an element for each training utterance."""

    seconds: NDArray[np.float64]
    tokens: Integers  # the number of tokens
    needed: Integers  # the fewest feature frames that those tokens need
    members: dict[str, list[int]]  # by corpus, the utterances that take part
    excluded: dict[str, str]  # why each id is left out
    crowded: int  # how many are left out for having too few frames


@dataclass(frozen=True)
class Screen:
    """Checks utterances against a recipe, and notes what is wrong with them in `findings`."""

    tokenizer: Tokenizer
    features: FrontEndSettings
    findings: Findings
    translated: bool = False  # then an empty text is not silence, but a missing translation

    def training(
        self,
        utterances: Sequence[Utterance],
        batch: UtteranceBatchSettings,
        fewest_frames: Callable[[Sequence[int]], int],
        fastest: float,
        stored_frames: Integers | None = None,
    ) -> Screened:
        """Decide which training utterances are within the limits and long enough for their text.

        Args:
            utterances: The training set.
            batch: The limits on seconds and tokens.
            fewest_frames: Gives the fewest feature frames that a transcript's tokens need.
            fastest: The largest factor of speed perturbation, at which frames are counted.
            stored_frames: Each utterance's frames at that speed, if stored features tell them.
        """
        seconds, tokens, needed = [], [], []
        members: dict[str, list[int]] = {}
        excluded, crowded, rate = {}, 0, self.features.sample_rate
        for index, (utterance, ids) in enumerate(self._encoded(utterances)):
            seconds.append(utterance.duration)
            tokens.append(len(ids))
            needed.append(fewest := fewest_frames(ids))
            if stored_frames is None:
                frames = self.features.frame_count(round(utterance.duration / fastest * rate))
            else:
                frames = stored_frames[index]
            reason = batch.reason_to_drop(utterance.duration, len(ids))
            if self.translated and not ids:
                reason = UNTRANSLATED
            if not reason and frames < max(fewest, 1):
                speed = f" at speed {fastest:g}" if fastest != 1 else ""
                reason = f"its tokens need {fewest} frames, and it has {frames}{speed}"
                crowded += 1
            if reason:
                excluded[utterance.id] = reason
                self.findings.add("left_out", utterance.id, reason)
            else:
                members.setdefault(utterance.corpus, []).append(index)
        return Screened(
            np.array(seconds), np.array(tokens), np.array(needed), members, excluded, crowded
        )

    def held_out(self, utterances: Iterable[Utterance]) -> Integers:
        """Check a dev or test set, of which nothing is left out. Returns the token counts."""
        return np.array([len(ids) for _, ids in self._encoded(utterances)])

    def _encoded(self, utterances: Iterable[Utterance]) -> Iterator[tuple[Utterance, list[int]]]:
        for utterance, ids in encoded(utterances, self.tokenizer, self.findings):
            if 0 < utterance.rate < self.features.sample_rate:
                self.findings.add("upsampled", utterance.id, f"from {utterance.rate} Hz")
            yield utterance, ids


def encoded(
    utterances: Iterable[Utterance], tokenizer: Tokenizer, findings: Findings
) -> Iterator[tuple[Utterance, list[int]]]:
    """Yield each utterance with its token ids, and note any unknown tokens in `findings`."""
    remaining, unk_id = iter(utterances), tokenizer.unk_id
    while chunk := list(islice(remaining, CHUNK)):
        tokens = tokenizer.encode_all([utterance.text for utterance in chunk])
        for utterance, ids in zip(chunk, tokens, strict=True):
            if unk_id in ids and ids.count(unk_id) > utterance.text.count(tokenizer.tokens[unk_id]):
                findings.add("unknown_tokens", utterance.id, tokenizer.decode(ids))
            yield utterance, ids


def refuse_if_crowded(screened: Screened, place: object) -> None:
    """Raise a `StapesError` naming `place` if most utterances are too short for their text."""
    if screened.crowded > len(screened.tokens) / 2:
        key, reason = next(item for item in screened.excluded.items() if "frames" in item[1])
        raise StapesError(
            f"{place}: {screened.crowded} of {len(screened.tokens)} training utterances are too "
            f"short for their transcripts, such as {key}: {reason}. Lower "
            "model.encoder.subsampling, or use longer tokens (vocab.type, vocab.size)."
        )


def note_unaligned(
    findings: Findings, setting: str, rows: Iterable[tuple[str, int, Sequence[int]]]
) -> None:
    """Note the utterances that are too short for an auxiliary CTC loss.

    Args:
        findings: Where to note them.
        setting: The name of the loss's setting, for the messages.
        rows: Each utterance's id, its number of frames at that CTC head, and its tokens.

    Raises:
        StapesError: If more than half are too short.
    """
    count = short = 0
    for key, frames, tokens in rows:
        count += 1
        if frames < (needed := ctc_frames(tokens)):
            short += 1
            findings.add("unaligned", key, f"{setting} needs {needed} frames, and has {frames}")
    if 2 * short > count:
        raise StapesError(
            f"{setting}: {short} of {count} training utterances are too short for this CTC loss. "
            "Use longer tokens or less subsampling, or set it to 0."
        )
