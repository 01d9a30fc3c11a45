"""A prepared corpus, as a task on written text sees it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from stapes.batching.buckets import among
from stapes.batching.config import BatchSettings
from stapes.batching.running_text import TextStream
from stapes.batching.screening import UNTRANSLATED, Integers, encoded
from stapes.batching.sentences import Sentences, SentenceStream
from stapes.corpus.documents import documents
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import (
    Translated,
    Utterance,
    read_more_text,
    read_split,
    read_training_text,
)
from stapes.digests import digest
from stapes.errors import StapesError
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class TextData:
    folder: Path
    vocabulary: Vocabulary
    batch: BatchSettings
    findings: Findings = field(default_factory=Findings)  # filled as the streams are made
    excluded: dict[str, str] = field(default_factory=dict)  # likewise: id to reason

    def running_text(self, split: str, backward: bool) -> TextStream:
        training = split == "train"
        parts = [self._split(split), read_more_text(self.folder) if training else ()]
        utterances = chain.from_iterable(map(self._in_order, parts))
        sentences = self._encoded(utterances, self.vocabulary)
        tokens = np.fromiter(chain.from_iterable([*ids, 0] for ids in sentences), np.int32)
        if not tokens.any():
            raise StapesError(f"{self.folder}: the {split} set has no text. Check the corpus.")
        return TextStream(
            split, np.roll(tokens[::-1], -1) if backward else tokens, self.batch, training
        )

    def pairs(self, split: str, in_order: bool = False) -> SentenceStream:
        """Its utterances have their translations as their texts."""
        originals, training = self._split(split), split == "train"
        source = Sentences.of(self._encoded(originals, self.vocabulary.others["source"]))
        target = Sentences.of(self._encoded(utterances := Translated(originals), self.vocabulary))
        members = self._members(utterances, split, [source, target], target.lengths > 0)
        order = among(documents(originals), members) if in_order else ()
        return SentenceStream(utterances, source, [target], members, self.batch, training, order)

    def targets_alone(self) -> SentenceStream | None:
        """From `prepare.more_text`, with empty sources."""
        if not (utterances := read_more_text(self.folder)):
            return None
        target = Sentences.of(self._encoded(utterances, self.vocabulary))
        source = target.rearranged(np.full(len(utterances), -1))
        members = self._members(utterances, "train", [target])
        return SentenceStream(utterances, source, [target], members, self.batch, True)

    def neighbours(self, split: str) -> SentenceStream:
        """The targets are the sentences before and after, and are empty at a document's edges."""
        own = self._split(split)
        utterances = [*own, *read_more_text(self.folder)] if split == "train" else own
        before, after = np.full((2, len(utterances)), -1)
        for document in documents(utterances):
            before[document[1:]], after[document[:-1]] = document[:-1], document[1:]
        source = Sentences.of(self._encoded(utterances, self.vocabulary))
        targets = [source.rearranged(before), source.rearranged(after)]
        members = self._members(utterances, split, [source, *targets])
        return SentenceStream(utterances, source, targets, members, self.batch, split == "train")

    def _split(self, split: str) -> Sequence[Utterance]:
        if split == "train":
            return read_training_text(self.folder)
        return read_split(self.folder, split)

    def _in_order(self, utterances: Sequence[Utterance]) -> Iterator[Utterance]:
        order = list(chain.from_iterable(documents(utterances)))
        if self.batch.order == "shuffled":
            order.sort(key=digest)
        return map(utterances.__getitem__, order)

    def _encoded(
        self, utterances: Iterable[Utterance], vocabulary: Vocabulary
    ) -> Iterator[list[int]]:
        return (ids for _, ids in encoded(utterances, vocabulary, self.findings))

    def _members(
        self,
        utterances: Sequence[Utterance],
        split: str,
        sides: Sequence[Sentences],
        translated: np.ndarray | None = None,
    ) -> Integers:
        """Those within the limits, which only training has."""
        members = []
        for at, longest in enumerate(np.max([side.lengths for side in sides], 0).tolist()):
            reason = self.batch.reason_to_drop(None, longest) if split == "train" else ""
            if translated is not None and not translated[at]:
                reason = UNTRANSLATED
            if not reason:
                members.append(at)
            elif split == "train":
                self.excluded[utterances[at].id] = reason
                self.findings.add("left_out", utterances[at].id, reason)
        if not members:
            raise StapesError(
                f"{self.folder}: nothing of the {split} set can be used, as {reason}. Check the "
                "corpus, and the limits in batch."
            )
        return np.array(members)
