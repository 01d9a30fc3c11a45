"""Streams of batches from a prepared corpus, for tasks on written text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from stapes.batching.buckets import among
from stapes.batching.config import RunningTextBatchSettings, SentenceBatchSettings
from stapes.batching.mixing import portions_of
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
from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.text.tokenizer import Tokenizer, single_boundary_id


def _read(folder: Path, split: str) -> Sequence[Utterance]:
    return read_training_text(folder) if split == "train" else read_split(folder, split)


@dataclass(frozen=True)
class RunningTextData:
    """A corpus's text, for a language model."""

    folder: Path
    tokenizer: Tokenizer
    batch: RunningTextBatchSettings
    findings: Findings = field(default_factory=Findings)  # filled as the streams are made
    excluded: dict[str, str] = field(default_factory=dict)  # why each id is left out of training

    def running_text(self, split: str, backward: bool) -> TextStream:
        """A stream of one split's text. With `backward`, it runs from last token to first."""
        training = split == "train"
        parts = [_read(self.folder, split), read_more_text(self.folder) if training else ()]
        utterances = chain.from_iterable(map(self._in_order, parts))
        sentences = encoded(utterances, self.tokenizer, self.findings)
        if training:
            sentences = (each for each in sentences if self._is_long_enough(*each))
        eos_id = single_boundary_id(self.tokenizer, "a language model's running text")
        tokens = np.fromiter(chain.from_iterable([*ids, eos_id] for _, ids in sentences), np.int32)
        if (tokens == eos_id).all():
            raise StapesError(
                f"{self.folder}: the {split} set has no text. Check the corpus, and "
                "batch.min_tokens."
            )
        return TextStream(
            split, np.roll(tokens[::-1], -1) if backward else tokens, self.batch, training
        )

    def _is_long_enough(self, utterance: Utterance, tokens: Sequence[int]) -> bool:
        if len(tokens) < self.batch.min_tokens:
            self.excluded[utterance.id] = f"it has {len(tokens)} tokens, past batch.min_tokens"
            self.findings.add("left_out", utterance.id, self.excluded[utterance.id])
        return utterance.id not in self.excluded

    def _in_order(self, utterances: Sequence[Utterance]) -> Iterator[Utterance]:
        order = list(chain.from_iterable(documents(utterances)))
        if self.batch.order == "shuffled":
            order.sort(key=digest)
        return map(utterances.__getitem__, order)


@dataclass(frozen=True)
class TextData:
    """A corpus's sentences, for a translator or a sentence encoder."""

    folder: Path
    tokenizer: Tokenizer
    source_tokenizer: Tokenizer  # for the texts that are translated
    batch: SentenceBatchSettings
    findings: Findings = field(default_factory=Findings)  # filled as the streams are made
    excluded: dict[str, str] = field(default_factory=dict)  # why each id is left out of training

    def pairs(self, split: str, in_order: bool = False) -> SentenceStream:
        """A stream of one split's sentences, with their translations as the targets.

        The `text` of each of its utterances is the translation. With `in_order`, each row of
        successive batches follows a document.
        """
        originals, training = _read(self.folder, split), split == "train"
        source = self._encoded(originals, self.source_tokenizer)
        target = self._encoded(utterances := Translated(originals), self.tokenizer)
        members = self._members(utterances, split, [source, target], target.lengths > 0)
        order = among(documents(originals), members) if in_order else ()
        stream = SentenceStream(utterances, source, [target], members, self.batch, training, order)
        return self._mixed(stream)

    def targets_alone(self) -> SentenceStream | None:
        """A stream of the monolingual `prepare.more_text` with empty sources, if there is any."""
        if not (utterances := read_more_text(self.folder)):
            return None
        target = self._encoded(utterances, self.tokenizer)
        source = target.rearranged(np.full(len(utterances), -1))
        members = self._members(utterances, "train", [target])
        return SentenceStream(utterances, source, [target], members, self.batch, True)

    def neighbours(self, split: str) -> SentenceStream:
        """A stream whose targets are the previous and the next sentence of each document.

        At a document's edges, the missing target is empty.
        """
        in_split = _read(self.folder, split)
        utterances = [*in_split, *read_more_text(self.folder)] if split == "train" else in_split
        before, after = np.full((2, len(utterances)), -1)
        for document in documents(utterances):
            before[document[1:]], after[document[:-1]] = document[:-1], document[1:]
        source = self._encoded(utterances, self.tokenizer)
        targets = [source.rearranged(before), source.rearranged(after)]
        members = self._members(utterances, split, [source, *targets])
        training = split == "train"
        return self._mixed(
            SentenceStream(utterances, source, targets, members, self.batch, training)
        )

    def _mixed(self, stream: SentenceStream) -> SentenceStream:
        """The stream, with its corpora in the proportions of `batch.mix` if it is for training."""
        if not (stream.training and self.batch.mix):
            return stream
        by_corpus = defaultdict(list)
        for index in stream.members.tolist():
            by_corpus[stream.utterances[index].corpus].append(index)
        return replace(stream, portions=portions_of(by_corpus, self.batch.mix, self.folder))

    def _encoded(self, utterances: Iterable[Utterance], tokenizer: Tokenizer) -> Sentences:
        sentences = (ids for _, ids in encoded(utterances, tokenizer, self.findings))
        return Sentences.of(sentences, tokenizer.pad_id)

    def _members(
        self,
        utterances: Sequence[Utterance],
        split: str,
        sides: Sequence[Sentences],
        translated: np.ndarray | None = None,
    ) -> Integers:
        """The indices of the usable examples. The limits on length apply only to training."""
        members = []
        for index, longest in enumerate(np.max([side.lengths for side in sides], 0).tolist()):
            reason = self.batch.why_not_this_many(longest) if split == "train" else ""
            if translated is not None and not translated[index]:
                reason = UNTRANSLATED
            if not reason:
                members.append(index)
            elif split == "train":
                self.excluded[utterances[index].id] = reason
                self.findings.add("left_out", utterances[index].id, reason)
        if not members:
            raise StapesError(
                f"{self.folder}: nothing of the {split} set can be used, as {reason}. Check the "
                "corpus, and the limits in batch."
            )
        return np.array(members)
