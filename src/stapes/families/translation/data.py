"""A translator's streams, and what has to hold of its corpus."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stapes.batching.data import SpeechData
from stapes.batching.screening import note_unaligned
from stapes.batching.sentences import SentenceStream
from stapes.batching.speech import SpeechStream
from stapes.batching.text_data import TextData
from stapes.corpus.manifest import Translated, Utterance, read_split
from stapes.errors import StapesError
from stapes.families.translation.config import LossSettings, ModelSettings, fewest_frames
from stapes.task import MAIN, Stream
from stapes.text.vocabulary import Vocabulary

TEXT_ONLY = "text_only"


@dataclass(frozen=True)
class Streams:
    """In their utterances, the text is the translation, and the translation the original."""

    training: Mapping[str, Stream]
    dev: Stream
    excluded: Mapping[str, str]


def streams_for(
    data: SpeechData | TextData, settings: ModelSettings, loss: LossSettings, factor: int
) -> Streams:
    """`factor` is the encoder's inputs for each of its outputs."""
    text = TextData(data.folder, data.vocabulary, data.batch, data.findings)
    _check_held_out(text)
    main: SpeechStream | SentenceStream
    dev: Stream
    if isinstance(data, SpeechData):
        data, fewest = replace(data, translated=True), partial(fewest_frames, settings, loss)
        main, excluded = data.training_stream(fewest, in_order=settings.remembers)
        dev = data.dev_stream()
    else:
        main, dev, excluded = (
            text.pairs("train", settings.remembers),
            text.pairs("dev"),
            text.excluded,
        )
    if loss.ctc_weight:
        spoken, lengths = isinstance(main, SpeechStream), _lengths(main, factor)
        rows = ((u.id, frames, ctc_tokens(u, data.vocabulary, spoken)) for u, frames in lengths)
        note_unaligned(data.findings, "loss.ctc_weight", rows)

    alone = text.targets_alone()
    if bool(alone) != bool(loss.text_only_weight):
        raise StapesError("set both prepare.more_text and loss.text_only_weight, or neither.")
    if alone and len(data.vocabulary.languages) > 1:
        raise StapesError("prepare.more_text has no languages, and this model several. Unset it.")
    return Streams({MAIN: main, TEXT_ONLY: alone} if alone else {MAIN: main}, dev, excluded)


def ctc_tokens(utterance: Utterance, vocabulary: Vocabulary, spoken: bool) -> list[int]:
    if spoken and "source" in vocabulary.others:
        return vocabulary.others["source"].encode(utterance.translation)
    return vocabulary.encode(utterance.text)


def count_tokens(data: SpeechData | TextData) -> Tensor:
    """In the training translations, their ends included."""
    counts = np.zeros(len(data.vocabulary))
    for utterance in Translated(read_split(data.folder, "train")):
        if utterance.text:
            np.add.at(counts, [*data.vocabulary.encode(utterance.text), 0], 1)
    return torch.from_numpy(counts)


def _lengths(stream: SpeechStream | SentenceStream, factor: int) -> Iterator[tuple[Utterance, int]]:
    if isinstance(stream, SpeechStream):
        return stream.lengths(factor)
    return ((stream.utterances[at], stream.source.lengths[at] + 1) for at in stream.members)


def _check_held_out(data: TextData) -> None:
    known = list(data.vocabulary.languages)
    for split in ("dev", "test"):
        translated = [u for u in read_split(data.folder, split) if u.translation]
        if not translated:
            raise StapesError(f"{data.folder}: the {split} set has no translations. Add them.")
        for utterance in translated if len(known) > 1 else ():
            if utterance.language not in known:
                raise StapesError(
                    f"{utterance.id}: its language, '{utterance.language}', is not in the training "
                    f"set. Remove it, or name one of {', '.join(known)}."
                )
