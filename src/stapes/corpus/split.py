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
    """Holding out audio that occurs twice would cost the training set its twin too."""
    counts = Counter(utterance.checksum for utterance in utterances)
    return [u for u in utterances if counts[u.checksum] == 1] or utterances


def _choose(utterances: list[Utterance], wanted: int, settings: PrepareSettings) -> set[str]:
    """About `wanted` ids. The order is by hash, so it depends on no library's generator."""
    if settings.hold_out == "speakers":
        chosen = _whole_speakers(utterances, wanted, settings.seed)
        if 2 * len(chosen) >= wanted:  # fewer are only the leftovers of speakers that are too large
            return chosen
    ids = (utterance.id for utterance in utterances)
    return set(heapq.nsmallest(wanted, ids, key=lambda key: digest(settings.seed, key)))


def _whole_speakers(utterances: list[Utterance], wanted: int, seed: int) -> set[str]:
    by_speaker = defaultdict(list)
    for utterance in utterances:
        by_speaker[utterance.speaker].append(utterance.id)
    # A row whose speaker was left blank has its id in that place. It may be anyone's, so it stays
    # in training unless most rows are such. Written pairs are grouped by their sentences instead.
    unknown = [name for name, ids in by_speaker.items() if ids == [name]]
    names_speakers = any(u.audio or u.document or not u.translation for u in utterances)
    if names_speakers and 2 * len(unknown) < len(utterances):
        for name in unknown:
            del by_speaker[name]
    limit = max(2 * wanted, len(utterances) // 4)  # more would starve the training set
    chosen: set[str] = set()
    for speaker in sorted(by_speaker, key=lambda name: digest(seed, name)):
        size = len(chosen) + len(by_speaker[speaker])
        if size <= limit and size < len(utterances):
            chosen.update(by_speaker[speaker])
        if len(chosen) >= wanted:
            break
    return chosen
