"""A translator's data streams, and the checks of its corpus."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stapes.batching.corpus import TrainingCorpus
from stapes.batching.screening import note_unaligned
from stapes.batching.sentences import SentenceBatch, SentenceStream
from stapes.batching.speech import SpeechBatch, SpeechStream
from stapes.corpus.manifest import Translated, Utterance, read_split
from stapes.errors import StapesError
from stapes.families.translation.config import TranslationFamily
from stapes.task import MAIN, Stream
from stapes.text.tokenizer import Tokenizer

TEXT_ONLY = "text_only"
Pairs = SentenceBatch | SpeechBatch  # in either, the utterances' texts are the translations


@dataclass(frozen=True)
class Streams:
    """The training streams by name, the dev stream, and the reason for each excluded utterance.

    Their utterances have two fields swapped: `text` is the translation, and `translation` is the
    source text.
    """

    training: Mapping[str, Stream[Pairs]]
    dev: Stream[Pairs]
    excluded: Mapping[str, str]


def streams_for(corpus: TrainingCorpus, family: TranslationFamily, factor: int) -> Streams:
    """Build the streams. `factor` is the encoder's subsampling factor.

    Raises:
        StapesError: The dev or test set lacks translations or has an unknown language, or
            `prepare.more_text` does not suit the recipe.
    """
    settings, loss, text = family.model, family.loss, corpus.sentences(family.batch)
    _check_held_out(corpus)
    main: SpeechStream | SentenceStream
    dev: Stream[Pairs]
    if settings.speech:
        # CTC is only an auxiliary loss here, so an utterance that is too short for it is kept.
        speech = replace(corpus.utterances(family.batch), translated=True)
        main, excluded = speech.training_stream(family.fewest_frames, in_order=settings.remembers)
        dev = speech.dev_stream()
    else:
        main, dev = text.pairs("train", settings.remembers), text.pairs("dev")
        excluded = text.excluded
    if loss.ctc_weight:
        is_speech, lengths = isinstance(main, SpeechStream), _lengths(main, factor)
        rows = ((u.id, frames, ctc_tokens(u, corpus, is_speech)) for u, frames in lengths)
        note_unaligned(corpus.findings, "loss.ctc_weight", rows)

    monolingual = text.targets_alone()
    if bool(monolingual) != bool(loss.text_only_weight):
        raise StapesError("set both prepare.more_text and loss.text_only_weight, or neither.")
    if monolingual and len(corpus.vocabulary.languages) > 1:
        raise StapesError("prepare.more_text has no languages, and this model several. Unset it.")
    return Streams(
        {MAIN: main, TEXT_ONLY: monolingual} if monolingual else {MAIN: main}, dev, excluded
    )


def ctc_tokenizer(corpus: TrainingCorpus, is_speech: bool) -> Tokenizer:
    """The CTC loss's tokenizer: `vocab.source` for speech that has one, or else the target's."""
    return (
        corpus.vocabulary.others.get("source", corpus.tokenizer) if is_speech else corpus.tokenizer
    )


def ctc_tokens(utterance: Utterance, corpus: TrainingCorpus, is_speech: bool) -> list[int]:
    """The auxiliary CTC loss's target, in the tokens of `ctc_tokenizer`."""
    if is_speech and "source" in corpus.vocabulary.others:
        return corpus.vocabulary.others["source"].encode(utterance.translation)
    return corpus.tokenizer.encode(utterance.text)


def count_tokens(corpus: TrainingCorpus) -> Tensor:
    """How often each token, EOS included, occurs in the training translations, (V,)."""
    tokenizer = corpus.tokenizer
    counts = np.zeros(len(tokenizer))
    for utterance in Translated(read_split(corpus.folder, "train")):
        if utterance.text:
            np.add.at(counts, [*tokenizer.encode(utterance.text), tokenizer.eos_id], 1)
    return torch.from_numpy(counts)


def _lengths(stream: SpeechStream | SentenceStream, factor: int) -> Iterator[tuple[Utterance, int]]:
    """Each utterance of the stream, with the length of the encoder's output for it."""
    if isinstance(stream, SpeechStream):
        return stream.lengths(factor)
    return (
        (stream.utterances[index], stream.source.lengths[index] + 1) for index in stream.members
    )


def _check_held_out(corpus: TrainingCorpus) -> None:
    """Refuse a dev or test set with no translations, or with a language that training lacks."""
    known = list(corpus.vocabulary.languages)
    for split in ("dev", "test"):
        translated = [u for u in read_split(corpus.folder, split) if u.translation]
        if not translated:
            raise StapesError(f"{corpus.folder}: the {split} set has no translations. Add them.")
        for utterance in translated if len(known) > 1 else ():
            if utterance.language not in known:
                raise StapesError(
                    f"{utterance.id}: its language, '{utterance.language}', is not in the training "
                    f"set. Remove it, or name one of {', '.join(known)}."
                )
