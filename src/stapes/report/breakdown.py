"""Where a recogniser's errors fall: by speaker, duration, SNR, a table's columns, and word."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stapes.audio.reading import read_clip
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.scoring.bootstrap import bootstrap_interval
from stapes.scoring.details import Alignments
from stapes.scoring.units import UNITS
from stapes.scoring.wer import Counts

MOST_ROWS = 20
BINS = 4  # numbers are grouped into quartiles, unless they have at most twice as many values
SNR_UTTERANCES, SNR_SECONDS = 2000, 30  # the most audio that is read for the SNR
FEW_TIMES = 10  # a word that training had less often is rare
# It may have a decimal comma, unless that could as well separate thousands.
NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)


class Group(NamedTuple):
    """Some utterances' errors, with the 95% interval of their rate."""

    name: str
    counts: Counts
    low: float
    high: float


class Breakdown(NamedTuple):
    """A table of errors by one property of the utterances."""

    title: str
    groups: list[Group]
    hidden: int = 0  # further groups, which have lower error rates


class WordGroup(NamedTuple):
    """The reference words that training had about equally often."""

    name: str
    words: int
    missed: int  # substituted or deleted; an insertion belongs to no reference word


def breakdowns(utterances: Sequence[Utterance], alignments: Alignments) -> list[Breakdown]:
    """Group the errors in each way that tells these utterances apart.

    Args:
        utterances: A set's utterances. Up to `SNR_UTTERANCES` of them are read, evenly spaced.
        alignments: The alignment of each, by its id.
    """
    sampled = utterances[:: math.ceil(len(utterances) / SNR_UTTERANCES)]
    snrs = {u.id: round(snr) for u in sampled if (snr := _snr_of(u)) is not None}
    tables = [
        _by_number("duration, s", {u.id: round(u.duration, 1) for u in utterances}, alignments),
        _by_number("estimated SNR, dB", snrs, alignments),
    ]
    cells = {u.id: {"accent": u.accent, **(u.columns or {})} for u in utterances}
    for name in dict.fromkeys(name for row in cells.values() for name in row):
        column = {key: row.get(name, "") for key, row in cells.items()}
        tables.append(_by_column(name, column, alignments))
    speakers = _by_name("speaker", {u.id: u.speaker for u in utterances}, alignments)
    return [speakers, *(table for table in tables if len(table.groups) > 1)]


def estimated_snr(samples: np.typing.NDArray[np.float32], rate: int) -> float:
    """The signal-to-noise ratio in dB, from the loud and the quiet tenth of the 25 ms frames.

    It takes the quiet frames to be noise alone, so it is too low for a clip with no pause.
    """
    frame = rate // 40
    powers = np.pad(samples, (0, -len(samples) % frame), "edge").reshape(-1, frame).var(1)
    noise, loud = np.percentile(powers, [10, 90]) + 1e-10  # the floor of 16-bit audio
    return float(10 * np.log10(max(loud - noise, 1e-10) / noise))


def _snr_of(utterance: Utterance) -> float | None:
    if utterance.matrix is not None:  # it came as features
        return None
    try:
        clip = replace(utterance.clip, duration=min(utterance.duration, SNR_SECONDS))
        return estimated_snr(*read_clip(clip))
    except StapesError:  # the report can do without the audio, as after `dvc pull`
        return None


def _by_column(title: str, cells: Mapping[str, str], alignments: Alignments) -> Breakdown:
    """No groups if most utterances would be alone in theirs, as for a column of ids."""
    values = {*cells.values()} - {""}
    if len(values) > 2 * BINS and all(map(NUMBER.fullmatch, values)):
        numbers = {key: float(cell.replace(",", ".")) for key, cell in cells.items() if cell}
        return _by_number(title, numbers, alignments)
    if len(values) > len(cells) / 2:
        return Breakdown(title, [])
    return _by_name(title, {key: cell or "(blank)" for key, cell in cells.items()}, alignments)


def _by_name(title: str, names: Mapping[str, str], alignments: Alignments) -> Breakdown:
    members = defaultdict(list)
    for key, name in names.items():
        members[name].append(key)

    def rank(name: str) -> tuple[float, str]:
        return -Counts.of(alignments[key] for key in members[name]).rate, name

    worst = sorted(members, key=rank)[:MOST_ROWS]
    groups = [_group(name, members[name], alignments) for name in worst]
    return Breakdown(title, groups, len(members) - len(worst))


def _by_number(title: str, numbers: Mapping[str, float], alignments: Alignments) -> Breakdown:
    ordered = sorted(numbers.values())
    edges = [ordered[len(ordered) * part // BINS] for part in range(1, BINS) if ordered]
    members = defaultdict(list)
    for key, number in sorted(numbers.items(), key=lambda item: item[1]):
        members[sum(number >= edge for edge in edges)].append(key)
    groups = []
    for keys in members.values():
        least, most = numbers[keys[0]], numbers[keys[-1]]
        name = f"{least:g} to {most:g}" if least < most else f"{least:g}"
        groups.append(_group(name, keys, alignments))
    return Breakdown(title, groups)


def _group(name: str, keys: Iterable[str], alignments: Alignments) -> Group:
    aligned = [alignments[key] for key in keys]
    interval = bootstrap_interval([a.errors for a in aligned], [a.words for a in aligned])
    return Group(name, Counts.of(aligned), *interval)


def by_familiarity(training_texts: Iterable[str], alignments: Alignments) -> list[WordGroup]:
    """Group the reference words by how often training had them.

    Args:
        training_texts: The training transcripts, normalised as the references were.
        alignments: The set's alignments, in mixed units.
    """
    times = Counter(unit for text in training_texts for unit in UNITS["mixed"](text.split()))
    names = "never", f"1 to {FEW_TIMES - 1} times", f"{FEW_TIMES} times or more"
    words, missed = Counter[str](), Counter[str]()
    for reference, hypothesis in (pair for a in alignments.values() for pair in a.pairs):
        if reference:
            name = names[(times[reference] > 0) + (times[reference] >= FEW_TIMES)]
            words[name] += 1
            missed[name] += reference != hypothesis
    return [WordGroup(name, words[name], missed[name]) for name in names if words[name]]
