"""Decoding a prepared dev or test set with an ASR, translation or language model.

Some models carry a context state from each utterance of a document to the next. For those, the
batches form chains: batch n of a chain holds utterance n of each of several documents, one document
to a row. For any other model, batches are made by length, and each is a chain of one.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from stapes.batching.buckets import sorted_batches
from stapes.bundle import Bundle
from stapes.corpus.documents import documents
from stapes.corpus.manifest import Utterance
from stapes.io.console import track
from stapes.io.shards import WHOLE, Shard
from stapes.nn.inference import InferenceModel, TextScorer, Translator
from stapes.nn.sentences import padded
from stapes.recognition.inputs import FeatureBatches
from stapes.recognition.recogniser import Listener, Recogniser, audible
from stapes.scoring.perplexity import score_line
from stapes.text.tokenizer import UNKNOWN_CHARACTER_NATS, unknown_characters

BATCH_SECONDS = 200  # the size of a batch of audio
BATCH_CHARACTERS = 2000  # the size of a batch of text
BATCH_DOCUMENTS = 32  # the documents that are decoded side by side

Decoder = Recogniser | Translator[Tensor] | Translator[list[int]]
Nbest = list[tuple[str, float]]  # texts and their scores, best first
Hypotheses = dict[str, dict[str, Nbest]]  # by utterance id, and then by the name of the search
Document = list[Utterance]  # utterances in the order in which they follow each other
Batch = list[Utterance]
BatchChain = list[Batch]  # each row starts from the state that it had after the batch before


@torch.inference_mode()
def decode_set(
    bundle: Bundle,
    searches: Mapping[str, InferenceModel],
    utterances: Sequence[Utterance],
    shard: Shard = WHOLE,
    title: str = "Decoding",
) -> Hypotheses:
    """Decode the utterances with each search.

    Args:
        bundle: The trained model.
        searches: The model joined with each search, by name, as `Bundle.searches` returns them.
        utterances: The whole set, even if only one shard of it is decoded.
        shard: The part to decode. It consists of whole batches, so that the number of shards cannot
            change the results, even by rounding.
        title: The label of the progress bar.

    Returns:
        The n-best list of each of the shard's utterances under each search. A language model's
        list has one entry, whose text is the sentence's `score_line`.
    """
    if bundle.spec.output in ("log_probability", "embedding"):
        scorers = cast(Mapping[str, TextScorer], searches)
        return _score_documents(bundle, scorers, shard.pick(_document_groups(utterances)), title)

    decoders = cast(Mapping[str, Decoder], searches)
    if any(decoder.state_size for decoder in decoders.values()):
        all_chains = [_chain_of(group) for group in _document_groups(utterances)]
    else:
        all_chains = [[batch] for batch in batches_by_length(utterances)]
    chains = shard.pick(all_chains)

    batches = [batch for chain in chains for batch in chain]
    if isinstance(first_search := next(iter(searches.values())), Listener):
        speakers = {utterance.speaker for batch in batches for utterance in batch}
        all_inputs = FeatureBatches(first_search, utterances, speakers)(batches)
    else:
        all_inputs = (_padded_tokens(bundle, batch) for batch in batches)

    hypotheses: Hypotheses = defaultdict(dict)
    states: dict[str, Tensor] = {}  # each search's context after the last batch
    positions = (position for chain in chains for position in range(len(chain)))
    work = zip(positions, batches, all_inputs, strict=True)
    for position, batch, (inputs, lengths) in track(work, len(batches), title):
        for name, decoder in decoders.items():
            if position == 0:
                state = torch.zeros(len(batch), decoder.state_size)
            else:
                state = states[name][: len(batch)]  # the documents of the last rows may have ended
            nbests, states[name] = _decode_batch(decoder, inputs, lengths, state, batch)
            for utterance, nbest in zip(batch, nbests, strict=True):
                hypotheses[utterance.id][name] = nbest
    return hypotheses


def _decode_batch(
    decoder: Decoder, inputs: Tensor, lengths: Tensor, state: Tensor, batch: Batch
) -> tuple[list[Nbest], Tensor]:
    """Return each utterance's n-best list, and the context state for the next batch."""
    if isinstance(decoder, Recogniser):
        return decoder.nbest_in_turn(inputs, lengths, state)
    if inputs.dim() == 3:  # features, for speech translation
        inputs, lengths = audible(inputs, lengths)
    return decoder.nbest_in_turn(inputs, lengths, state, [u.language for u in batch])


def _padded_tokens(bundle: Bundle, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the source tokens (B, tokens) and their lengths (B,)."""
    sentences, pad_id = _tokenize(bundle, batch), bundle.blueprint.input_tokenizer.pad_id
    return padded(sentences, pad_id), torch.tensor(list(map(len, sentences)))


def _tokenize(bundle: Bundle, utterances: Sequence[Utterance]) -> list[list[int]]:
    return bundle.blueprint.input_tokenizer.encode_all([u.text for u in utterances])


def batches_by_length(utterances: Sequence[Utterance]) -> list[Batch]:
    """Batch utterances of similar length, which is measured in milliseconds or in characters."""
    sizes = np.array([round(1000 * u.duration) if u.audio else len(u.text) + 1 for u in utterances])
    budget = 1000 * BATCH_SECONDS if utterances and utterances[0].audio else BATCH_CHARACTERS
    return [[utterances[index] for index in indices] for indices in sorted_batches(sizes, budget)]


def _document_groups(utterances: Sequence[Utterance]) -> list[list[Document]]:
    """Sort the documents, longest first, and split them into groups of `BATCH_DOCUMENTS`."""
    by_length = [[utterances[index] for index in indices] for indices in documents(utterances)]
    by_length.sort(key=len, reverse=True)
    starts = range(0, len(by_length), BATCH_DOCUMENTS)
    return [by_length[start : start + BATCH_DOCUMENTS] for start in starts]


def _chain_of(group: Sequence[Document]) -> BatchChain:
    """Batch n holds utterance n of each document that has one. The longest must come first."""
    return [
        [document[position] for document in group if position < len(document)]
        for position in range(len(group[0]))
    ]


def _score_documents(
    bundle: Bundle,
    scorers: Mapping[str, TextScorer],
    groups: Sequence[list[Document]],
    title: str,
) -> Hypotheses:
    """Score each sentence with a language model. The score takes the place of a hypothesis."""
    hypotheses: Hypotheses = defaultdict(dict)
    tokenizer = bundle.blueprint.input_tokenizer
    for group in track(groups, len(groups), title):
        tokens = [_tokenize(bundle, document) for document in group]
        utterances, sentences = (
            [*itertools.chain.from_iterable(group)],
            [*itertools.chain.from_iterable(tokens)],
        )
        unknown = unknown_characters(tokenizer, [utterance.text for utterance in utterances])
        for name, scorer in scorers.items():
            scores = itertools.chain.from_iterable(scorer.score_documents(tokens))
            for utterance, ids, count, score in zip(
                utterances, sentences, unknown, scores, strict=True
            ):
                score -= UNKNOWN_CHARACTER_NATS * count
                line = score_line(score, len(ids) + 1, ids.count(tokenizer.unk_id), count)
                hypotheses[utterance.id][name] = [(line, score)]
    return hypotheses
