"""Holding out the dev and test sets that a source lacks, and drawing a share for training."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import accumulate

from stapes.corpus.config import PrepareSettings
from stapes.corpus.manifest import Utterance
from stapes.io.digests import digest


def complete_splits(
    splits: Mapping[str, list[Utterance]], settings: PrepareSettings
) -> dict[str, list[Utterance]]:
    """Return the splits, with an empty dev or test set drawn from the training set.

    Whole speakers are held out where that is possible, unless `prepare.hold_out` says otherwise.
    No model-labelled utterance is.
    """
    complete = dict(splits)
    total = sum(not utterance.labelled_by_model for utterance in splits["train"])
    for split, share in (("test", settings.test_share), ("dev", settings.dev_share)):
        if not complete[split]:
            train = complete["train"]
            candidates = _without_duplicates([u for u in train if not u.labelled_by_model])
            held_out = _choose(candidates, max(1, round(share * total)), settings)
            complete[split] = [u for u in train if u.id in held_out]
            complete["train"] = [u for u in train if u.id not in held_out]
    return complete


def beyond_share(utterances: list[Utterance], settings: PrepareSettings) -> list[Utterance]:
    """The training utterances that `prepare.train_share` leaves out.

    Every share takes a prefix of one seeded order, so the shares are nested. It goes by duration,
    or for text alone by count, and keeps at least one utterance.
    """
    if settings.train_share == 1:
        return []
    ordered = sorted(utterances, key=lambda utterance: digest("share", settings.seed, utterance.id))
    ends = list(accumulate(utterance.duration or 1 for utterance in ordered))
    return ordered[bisect_left(ends, settings.train_share * ends[-1]) + 1 :]


def _without_duplicates(utterances: list[Utterance]) -> list[Utterance]:
    """Skip audio that occurs twice: holding out one copy would cost training the other too."""
    counts = Counter(utterance.checksum for utterance in utterances)
    return [u for u in utterances if counts[u.checksum] == 1] or utterances


def _choose(utterances: list[Utterance], wanted: int, settings: PrepareSettings) -> set[str]:
    """Choose about `wanted` ids. They are ordered by hash, so no library's generator matters."""
    if settings.hold_out == "speakers":
        chosen = _whole_speakers(utterances, wanted, settings.seed)
        if 2 * len(chosen) >= wanted:  # otherwise most speakers were too large to hold out
            return chosen
    ids = (utterance.id for utterance in utterances)
    return set(heapq.nsmallest(wanted, ids, key=lambda key: digest(settings.seed, key)))


def _whole_speakers(utterances: list[Utterance], wanted: int, seed: int) -> set[str]:
    by_speaker = defaultdict(list)
    for utterance in utterances:
        by_speaker[utterance.speaker].append(utterance.id)
    # A row with no speaker has its own id as its speaker. It could be by anyone, so it stays in
    # training unless most rows are like that. Translation pairs are grouped by sentence instead.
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
