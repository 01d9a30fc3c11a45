"""Decoding a prepared set, with each of a model's searches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stapes.batching.buckets import sorted_batches
from stapes.bundle import Bundle
from stapes.console import track
from stapes.corpus.documents import documents
from stapes.corpus.manifest import Utterance
from stapes.inference.inputs import FeatureBatches
from stapes.nn.sentences import padded
from stapes.pipeline.shards import WHOLE, Shard
from stapes.recognition.recogniser import Listener, Recogniser, audible
from stapes.scoring.perplexity import score_line
from stapes.text.vocabulary import UNKNOWN

BATCH_SECONDS, BATCH_CHARACTERS, BATCH_DOCUMENTS = 200, 2000, 32

Nbest = list[tuple[str, float]]  # texts and their scores, best first
Found = dict[str, dict[str, Nbest]]  # by utterance and by search
Course = list[list[Utterance]]  # batches whose rows each go on from the same row of the one before


@torch.inference_mode()
def decode_set(
    bundle: Bundle,
    searches: Mapping[str, Any],
    utterances: Sequence[Utterance],
    shard: Shard = WHOLE,
    title: str = "Decoding",
) -> Found:
    """A shard has whole batches, so that the number of shards cannot change a rounding."""
    if bundle.blueprint.recipe.metric == "perplexity":
        return _score(bundle, searches, shard.pick(_document_groups(utterances)), title)
    in_order = any(search.state_size for search in searches.values())
    courses = shard.pick(_in_turns(utterances) if in_order else _by_length(utterances))
    features, first = None, next(iter(searches.values()))
    if isinstance(first, Listener):
        speakers = {u.speaker for course in courses for batch in course for u in batch}
        features = FeatureBatches(first, utterances, speakers)

    found: Found = defaultdict(dict)
    states: dict[str, Tensor] = {}
    turns = [(turn, batch) for course in courses for turn, batch in enumerate(course)]
    for turn, batch in track(turns, len(turns), title):
        inputs, lengths = features(batch) if features else _tokens(bundle, batch)
        for name, search in searches.items():
            state = (
                states[name][: len(batch)] if turn else torch.zeros(len(batch), search.state_size)
            )
            lists, states[name] = _search(search, inputs, lengths, state, batch)
            for utterance, nbest in zip(batch, lists, strict=True):
                found[utterance.id][name] = nbest
    return found


def _search(
    search: Any, inputs: Tensor, lengths: Tensor, state: Tensor, batch: Sequence[Utterance]
) -> tuple[list[Nbest], Tensor]:
    if not isinstance(search, Recogniser):
        inputs, lengths = audible(inputs, lengths) if inputs.dim() == 3 else (inputs, lengths)
        return search.nbest_in_turn(inputs, lengths, state, [u.language for u in batch])
    if search.state_size:
        return search.nbest_in_turn(inputs, lengths, state)  # type: ignore[operator]
    return search.nbest_of_features(inputs, lengths), state


def _tokens(bundle: Bundle, batch: Sequence[Utterance]) -> tuple[Tensor, Tensor]:
    tokens = padded(_encoded(bundle, batch))
    return tokens, tokens.count_nonzero(1)


def _encoded(bundle: Bundle, utterances: Sequence[Utterance]) -> list[list[int]]:
    return bundle.blueprint.input_vocabulary.encode_all([u.text for u in utterances])


def _by_length(utterances: Sequence[Utterance]) -> list[Course]:
    sizes = np.array([round(1000 * u.duration) if u.audio else len(u.text) + 1 for u in utterances])
    budget = 1000 * BATCH_SECONDS if utterances and utterances[0].audio else BATCH_CHARACTERS
    return [[[utterances[at] for at in batch]] for batch in sorted_batches(sizes, budget)]


def _document_groups(utterances: Sequence[Utterance]) -> list[list[list[Utterance]]]:
    """Longest first."""
    own = [[utterances[at] for at in document] for document in documents(utterances)]
    own.sort(key=len, reverse=True)
    return [own[first : first + BATCH_DOCUMENTS] for first in range(0, len(own), BATCH_DOCUMENTS)]


def _in_turns(utterances: Sequence[Utterance]) -> list[Course]:
    return [
        [[own[turn] for own in group if turn < len(own)] for turn in range(len(group[0]))]
        for group in _document_groups(utterances)
    ]


def _score(
    bundle: Bundle, scorers: Mapping[str, Any], groups: Sequence[list[list[Utterance]]], title: str
) -> Found:
    """A language model's hypothesis for a sentence is that sentence's score."""
    found: Found = defaultdict(dict)
    for group in track(groups, len(groups), title):
        tokens = [_encoded(bundle, document) for document in group]
        for name, scorer in scorers.items():
            for document in zip(group, tokens, scorer.score_documents(tokens), strict=True):
                for utterance, ids, score in zip(*document, strict=True):
                    line = score_line(score, len(ids) + 1, ids.count(UNKNOWN))
                    found[utterance.id][name] = [(line, score)]
    return found
