"""Turning one entry into an utterance, by looking at its audio."""

import hashlib
import math
import os
import threading
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import numpy as np

from stapes.audio import levels, pipes
from stapes.audio.archive import read_foreign
from stapes.audio.reading import Clip, Samples, read_clip
from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import Entry
from stapes.corpus.manifest import Note, Utterance
from stapes.digests import file_stamp
from stapes.errors import StapesError

SHORTEST_SECONDS = 0.05
OVERSHOOT_SECONDS = 0.1  # a segment that ends this little past its file is clipped to it
MISSTATED_SECONDS = 1  # a stated duration may have been rounded
NOTED_CLIPPING = 0.001
QUIET = 0.003  # -50 dB: a room with nobody speaking stays under it
KALDI_HOP_SECONDS = 0.01

BLANK = (
    "its transcript is blank, or only punctuation that is removed. Transcribe it; or, if such rows "
    "have no speech, set prepare.blank_means_silence=true."
)


class Inspector:
    """Safe to call from several threads. Raises StapesError with the reason to reject."""

    def __init__(self, settings: PrepareSettings, captures: Path, needs_text: bool) -> None:
        self.needs_text = needs_text
        self.settings, self.captures = settings, Path(os.path.abspath(captures))
        self.captured: dict[str, str | StapesError] = {}
        self.running: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.stamp = lru_cache(1024)(_stamp)

    def trusts(self, entry: Entry) -> bool:
        """Whether its audio goes undecoded. A file's duration in whole seconds was rounded."""
        if not entry.audio:
            return True
        whole_file = entry.end if entry.rounding else entry.stated
        stated = entry.end is not None if whole_file is None else whole_file % 1 != 0
        doubtful = entry.piped or entry.possible_length or self._lacks_transcript(entry)
        return self.settings.trust_durations and stated and not doubtful

    def _lacks_transcript(self, entry: Entry) -> bool:
        """If so, it is kept only if its audio is silent."""
        # Kaldi's way to say that nothing is said. A score takes it at its word, as sclite does.
        scored_as_silence = entry.no_words and entry.split in SPLITS[1:]
        is_silence = scored_as_silence or self.settings.blank_means_silence
        return self.needs_text and not (entry.text or is_silence)

    def __call__(self, entry: Entry) -> tuple[Utterance, list[Note]]:
        if entry.end is not None and not entry.start < entry.end < math.inf:
            raise StapesError(
                f"it runs from {entry.start:g} to {entry.end:g} s. Correct the times."
            )
        stated = entry.stated if entry.end is None else round(entry.end - entry.start, 9)
        if stated is not None and stated > self.settings.max_seconds:
            raise StapesError(
                f"it is said to last {stated:g} s. Give times in seconds, cut it into segments, "
                "or raise prepare.max_seconds."
            )
        audio = self._capture(entry.audio) if entry.piped else entry.audio
        found = Utterance(entry.id, audio, entry.start, stated or 0, entry.text, entry.speaker, "")
        found.subset, found.channel = entry.subset, entry.channel
        found.member, found.matrix = entry.member, entry.matrix
        found.translation, found.language = entry.translation, entry.language
        found.accent = entry.accent
        found.document = entry.document
        notes: list[Note] = []
        if not audio:
            # Running text may well repeat a sentence. A pair that is repeated would be a leak.
            content = f"{entry.text}\t{entry.translation}" if entry.translation else entry.id
            found.checksum = _checksum(content.encode())
            return found, notes
        if self.trusts(entry):
            place = f"{entry.start} {stated} {entry.channel} {entry.member} {entry.matrix}"
            found.checksum = _checksum(f"{self.stamp(audio)} {place}".encode())
        elif entry.matrix is not None:
            if self._lacks_transcript(entry):
                raise StapesError(BLANK)
            self._read_matrix(found, entry.matrix)
        else:
            notes = self._listen(found, entry)
        if found.duration < SHORTEST_SECONDS:
            raise StapesError(
                f"it has only {found.duration:g} s of audio in {audio}. Replace or remove it."
            )
        if not entry.text:
            is_silence = self.needs_text or self.settings.blank_means_silence
            notes.append(Note("empty" if is_silence else "untranscribed", entry.id, ""))
        return found, notes

    def _capture(self, command: str) -> str:
        if not self.settings.allow_pipes:
            raise StapesError(
                "it is a command, and none is run. If you trust it, set prepare.allow_pipes=true."
            )
        with self.running[command]:  # its segments share one run
            if command not in self.captured:
                try:
                    self.captured[command] = str(pipes.capture(command, self.captures))
                except StapesError as error:
                    self.captured[command] = error
        if isinstance(result := self.captured[command], StapesError):
            raise StapesError(str(result))
        return result

    def _read_matrix(self, found: Utterance, offset: int) -> None:
        matrix = read_foreign(found.audio, offset).astype(np.float32)
        if not np.isfinite(matrix).all():
            raise StapesError(f"{found.audio}: its features are not finite. Compute them again.")
        found.duration = found.duration or round(len(matrix) * KALDI_HOP_SECONDS, 2)
        found.checksum = _checksum(matrix.tobytes())

    def _listen(self, found: Utterance, entry: Entry) -> list[Note]:
        wanted = None if entry.end is None else found.duration
        reach = wanted and wanted + entry.rounding
        clip = Clip(found.audio, entry.start, reach, entry.channel, entry.member)
        samples, rate = read_clip(clip, longest=self.settings.max_seconds + entry.rounding)
        if reach and entry.rounding:
            if len(samples) < round(reach * rate):  # the file has ended: its duration was rounded
                wanted = None
            else:
                samples = samples[: round(found.duration * rate)]
        missing, notes = found.duration - len(samples) / rate, []
        if missing > (OVERSHOOT_SECONDS if wanted else MISSTATED_SECONDS):
            raise StapesError(
                f"it ends at {entry.start + found.duration:g} s, past the end of {found.audio}. "
                "Correct the times."
            )
        if entry.possible_length and not _is_as_long(samples, rate, entry.possible_length):
            raise StapesError(
                f"two unknown columns seem to give a part of {found.audio}. Name them in "
                "prepare.columns.start and end, with times in seconds; or remove them."
            )
        if wanted and missing > 1 / rate:
            notes.append(Note("shortened", entry.id, f"by {missing:.3g} s"))
        if len(samples) >= SHORTEST_SECONDS * rate:
            if entry.text and levels.is_silent(samples):
                raise StapesError(f"{found.audio}: is silent, but has a transcript. Replace it.")
            if self._lacks_transcript(entry) and not _is_quiet(samples, rate):
                raise StapesError(BLANK)
            share = levels.clipped_share(samples)
            # Never for a dev or test set, which must stay comparable with others' results.
            if share > self.settings.max_clipped_share and entry.split == "train":
                raise StapesError(
                    f"{found.audio}: {share:.0%} of its samples are clipped. Replace it, or raise "
                    "prepare.max_clipped_share."
                )
            if share > NOTED_CLIPPING:
                notes.append(Note("clipped", entry.id, f"{share:.1%} of its samples"))
            if self.settings.trim_db:
                first, end = levels.loud_span(samples, rate, self.settings.trim_db)
                found.start, samples = (
                    (round(found.start * rate) + first) / rate,
                    samples[first:end],
                )
        found.duration, found.rate = len(samples) / rate, rate
        found.checksum = _checksum(b"%d " % rate + samples.tobytes())
        return notes


def _is_as_long(samples: Samples, rate: int, length: float) -> bool:
    """As a clip is that has been cut out already: in seconds, frames, milliseconds or samples."""
    per_second = (1, 1 / KALDI_HOP_SECONDS, 1000, rate)
    return any(abs(length / unit - len(samples) / rate) < MISSTATED_SECONDS for unit in per_second)


def _is_quiet(samples: Samples, rate: int) -> bool:
    """In each 25 ms."""
    blocks = samples[: len(samples) - len(samples) % (rate // 40)].reshape(-1, rate // 40)
    return bool(blocks.std(1).max() < QUIET)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _stamp(path: str) -> str:
    if not (stamp := file_stamp(path)):
        raise StapesError(f"{path}: no such audio file. Check the path.")
    return f"{path} {stamp}"
