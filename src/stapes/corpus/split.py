"""Making the dev and test sets that a source lacks."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping

from stapes.corpus.config import PrepareSettings
from stapes.corpus.manifest import Utterance
from stapes.digests import digest


def complete_splits(
    splits: Mapping[str, list[Utterance]], settings: PrepareSettings
) -> dict[str, list[Utterance]]:
    """Fill each empty held-out split from the training set, by speaker where that is possible."""
    complete = dict(splits)
    total = len(splits["train"])
    for split, share in (("test", settings.test_share), ("dev", settings.dev_share)):
        if not complete[split]:
            train = complete["train"]
            held_out = _choose(_without_twins(train), max(1, round(share * total)), settings)
            complete[split] = [u for u in train if u.id in held_out]
            complete["train"] = [u for u in train if u.id not in held_out]
    return complete


def _without_twins(utterances: list[Utterance]) -> list[Utterance]:
    """Audio that occurs twice would be trained on and scored, unless there is nothing else."""
    counts = Counter(utterance.checksum for utterance in utterances)
    return [u for u in utterances if counts[u.checksum] == 1] or utterances


def _choose(utterances: list[Utterance], wanted: int, settings: PrepareSettings) -> set[str]:
    """About `wanted` ids. The order is by hash, so it depends on no library's generator."""
    by_speaker, seed = defaultdict(list), settings.seed
    for utterance in utterances if settings.hold_out == "speakers" else ():
        by_speaker[utterance.speaker].append(utterance.id)
    limit = max(2 * wanted, len(utterances) // 4)  # more would starve the training set
    chosen: set[str] = set()
    for speaker in sorted(by_speaker, key=lambda name: digest(seed, name)):
        size = len(chosen) + len(by_speaker[speaker])
        if size <= limit and size < len(utterances):
            chosen.update(by_speaker[speaker])
        if len(chosen) >= wanted:
            break
    ids = (utterance.id for utterance in utterances)
    return chosen or set(heapq.nsmallest(wanted, ids, key=lambda key: digest(seed, key)))
