"""Finding dev and test audio in a training set, even if it was renamed, recut or re-encoded."""

import os
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

import numpy as np

from stapes.audio.reading import Clip, Samples, read_clip, resample
from stapes.corpus.leaked_text import comparable
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.io.digests import file_digest

ABUTTING_SECONDS = 0.002  # an overlap this small is only a rounding error in the times
# Copies in another codec, at another sample rate or at another level are found by correlation.
PADDING_SECONDS = 0.2  # the most that a codec may add
SHORTEST_SECONDS, LONGEST_SECONDS = 0.3, 5  # the limits on the excerpts that are compared
MOST_SUSPECTS = 8  # if an utterance has more candidates, its name or its words are no clue
RATE = 4000  # Hz: every codec keeps the waveform of the band under 2 kHz
# The correlation above which two clips are one sound. On AN4, copies as rough as Opus at 12 kbit/s
# reach 0.94, and other takes of the same words reach 0.62.
SAME_SOUND = 0.8
# What Kaldi and Lhotse add to an id for speed, tempo or volume perturbation, or for reverberation.
PERTURBED = re.compile(r"^(?:sp[0-9.]+-|rev[0-9]+[-_])+|(?:_[stv]p[0-9]+\.[0-9]+|_rvb)+$")


def leaked_audio(held_out: Sequence[Utterance], training: Sequence[Utterance]) -> dict[str, str]:
    """Return the reason for each training utterance that has held-out audio, by its id."""
    held_out = [utterance for utterance in held_out if utterance.audio]
    if not (held_out and training):
        return {}
    by_checksum = {utterance.checksum: utterance for utterance in reversed(held_out)}
    originals = _identical_files({u.audio for u in held_out}, {u.audio for u in training})
    recordings = _Timelines(held_out, lambda u: (originals.get(u.audio, u.audio), *_part(u)))
    converted = _ConvertedCopies(held_out, training)
    by_take = {_take(utterance): utterance for utterance in held_out}
    texts = {utterance.text for utterance in held_out}
    leaks = {}
    for utterance in training:
        if twin := by_checksum.get(utterance.checksum):
            leaks[utterance.id] = f"it has the same audio as {twin.id}, which is held out."
        elif overlapped := recordings.overlapping(utterance):
            first = overlapped[0]
            leaks[utterance.id] = (
                f"{_overlap(utterance, first):.3g} s of its audio is also in {first.id}, which is "
                "held out."
            )
        elif utterance.text in texts and (original := _perturbed_twin(utterance, by_take)):
            leaks[utterance.id] = f"it is another version of {original.id}, which is held out."
        elif original := converted.original_of(utterance):
            leaks[utterance.id] = f"its audio is a copy of {original.id}'s, which is held out."
    return leaks


def _take(utterance: Utterance) -> tuple[str, str]:
    """What an utterance shares with its perturbed copies: its id without affixes, and its text."""
    return PERTURBED.sub("", _id_in_source(utterance)), utterance.text


def _perturbed_twin(
    utterance: Utterance, by_take: Mapping[tuple[str, str], Utterance]
) -> Utterance | None:
    """The held-out utterance that is a perturbed version of this one, or its original.

    Their ids must differ, since two corpora may well use one id for the same words.
    """
    twin = by_take.get(_take(utterance))
    return twin if twin and twin.id != _id_in_source(utterance) else None


def _id_in_source(utterance: Utterance) -> str:
    return utterance.id.removeprefix(f"{utterance.corpus}-")


def _part(utterance: Utterance) -> tuple[int | None, int | None]:
    """Its offsets in a tar file and in a Kaldi archive, which tell their recordings apart."""
    return utterance.member[0] if utterance.member else None, utterance.matrix


def _overlap(first: Utterance, second: Utterance) -> float:
    """The time that two utterances have in common, in seconds."""
    end = min(first.start + first.duration, second.start + second.duration)
    return end - max(first.start, second.start)


class _Timelines:
    """An index of utterances by recording, as `recording_of` names it, and by start time."""

    def __init__(
        self, utterances: Iterable[Utterance], recording_of: Callable[[Utterance], Hashable]
    ) -> None:
        self.recording_of, self.longest = recording_of, 0.0
        self.timelines: dict[Hashable, list[Utterance]] = defaultdict(list)
        for utterance in sorted(utterances, key=attrgetter("start")):
            self.timelines[recording_of(utterance)].append(utterance)
            self.longest = max(self.longest, utterance.duration)

    def overlapping(self, utterance: Utterance) -> list[Utterance]:
        """The utterances that overlap this one. A channel of None overlaps every channel."""
        if not (timeline := self.timelines.get(self.recording_of(utterance))):
            return []
        limits = utterance.start - self.longest, utterance.start + utterance.duration
        first, end = (bisect_left(timeline, limit, key=attrgetter("start")) for limit in limits)
        return [
            other
            for other in timeline[first:end]
            if _overlap(utterance, other) > ABUTTING_SECONDS
            and (utterance.channel == other.channel or None in (utterance.channel, other.channel))
        ]


def _identical_files(held_out: set[str], training: set[str]) -> dict[str, str]:
    """Map each group of identical files to one of its paths, if both sets have a file in it.

    A file is hashed whole only once its size and its middle 512 bytes have matched another's.
    """
    groups = [[*held_out | training]]
    for measure in (os.path.getsize, _middle, lambda path: file_digest(Path(path))):
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for path in group:
                with suppress(OSError):  # the audio of an old manifest may be gone
                    alike[number, measure(path)].append(path)
        groups = [
            group
            for group in alike.values()
            if len(group) > 1 and not (held_out.isdisjoint(group) or training.isdisjoint(group))
        ]
    return {path: group[0] for group in groups for path in group}


def _middle(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        file.seek(os.path.getsize(path) // 2)
        return hash(file.read(512))


class _ConvertedCopies:
    """Finds re-encoded copies, by correlating the few pairs that might be the same sound.

    Those are pairs with the same length and the same words or file name, and segments at the same
    time in recordings of the same name.
    """

    def __init__(self, held_out: Sequence[Utterance], training: Sequence[Utterance]) -> None:
        decoded = [utterance for utterance in held_out if utterance.rate]
        self.alike: dict[tuple[str, str], list[Utterance]] = defaultdict(list)
        for utterance in sorted(decoded, key=attrgetter("duration")):
            for clue in _clues(utterance):
                self.alike[clue].append(utterance)
        uses = Counter(u.audio for split in (decoded, training) for u in split if not u.member)
        self.segmented = {path for path, count in uses.items() if count > 1}
        self.namesakes = _Timelines((u for u in decoded if not u.member), _file_name)
        self.excerpt = lru_cache(256)(_excerpt)

    def original_of(self, utterance: Utterance) -> Utterance | None:
        if not utterance.rate:  # it is features, or the user asked that it not be decoded
            return None
        for other in self._as_long(utterance):
            if self._sound_alike(utterance.clip, other.clip):
                return other
        for other in self._simultaneous(utterance):
            start, duration = max(utterance.start, other.start), _overlap(utterance, other)
            clips = (replace(u.clip, start=start, duration=duration) for u in (utterance, other))
            if self._sound_alike(*clips):
                return other
        return None

    def _as_long(self, utterance: Utterance) -> Iterable[Utterance]:
        length = attrgetter("duration")
        for clue in _clues(utterance):
            alike = self.alike.get(clue, ())
            first = bisect_left(alike, utterance.duration - PADDING_SECONDS, key=length)
            end = bisect_right(alike, utterance.duration + PADDING_SECONDS, key=length)
            if end - first <= MOST_SUSPECTS:
                yield from alike[first:end]

    def _simultaneous(self, utterance: Utterance) -> list[Utterance]:
        if not self.segmented or utterance.member:
            return []
        suspects = [
            other
            for other in self.namesakes.overlapping(utterance)
            if utterance.audio in self.segmented or other.audio in self.segmented
        ]
        return suspects if len({other.audio for other in suspects}) <= MOST_SUSPECTS else []

    def _sound_alike(self, first: Clip, second: Clip) -> bool:
        try:
            return _correlation(self.excerpt(first), self.excerpt(second)) > SAME_SOUND
        except (StapesError, OSError):  # the audio of an old manifest may be gone
            return False


def _file_name(utterance: Utterance) -> str:
    """The audio file's name, without its folder and its suffixes."""
    return utterance.audio.rpartition("/")[2].partition(".")[0]


def _clues(utterance: Utterance) -> list[tuple[str, str]]:
    """What a re-encoded copy would still have in common with it: the words and the file's name."""
    clues = [("words", comparable(utterance.text))] if utterance.text else []
    if not (utterance.member or utterance.start):
        clues.append(("file", _file_name(utterance)))
    return clues


def _excerpt(clip: Clip) -> Samples:
    """The clip's start at `RATE`, differenced so that hum and rumble count for little."""
    duration = min(clip.duration or LONGEST_SECONDS, LONGEST_SECONDS)
    samples, rate = read_clip(replace(clip, duration=duration))
    return np.diff(resample(samples, rate, RATE))


def _correlation(first: Samples, second: Samples) -> float:
    """The greatest normalised cross-correlation, over the delays that a codec may cause."""
    energy = float(np.linalg.norm(first) * np.linalg.norm(second))
    if min(len(first), len(second)) < SHORTEST_SECONDS * RATE or not energy:
        return 0
    delay = round(PADDING_SECONDS * RATE)
    size = 1 << (max(len(first), len(second)) + delay).bit_length()
    spectrum = np.fft.rfft(first, size) * np.fft.rfft(second, size).conj()
    # At four times the rate, since a delay need not be a whole number of samples.
    products = 4 * np.fft.irfft(spectrum, 4 * size)
    return float(np.abs(np.roll(products, 4 * delay)[: 8 * delay]).max()) / energy
