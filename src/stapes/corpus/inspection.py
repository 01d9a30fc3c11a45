"""Decoding and checking one entry's audio, which turns the entry into an utterance."""

import hashlib
import math
import os
import threading
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from stapes.audio import levels, pipes
from stapes.audio.archive import read_foreign
from stapes.audio.reading import Clip, Samples, fitted, read_clip, resample
from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import Entry
from stapes.corpus.formats import parquet
from stapes.corpus.manifest import Note, Utterance
from stapes.errors import StapesError
from stapes.io.digests import file_stamp
from stapes.io.project import ProjectPaths
from stapes.io.stamps import remembered_digest

SHORTEST_SECONDS = 0.05
OVERSHOOT_SECONDS = 0.1  # a segment that ends this little past its file is clipped to it
MISSTATED_SECONDS = 1  # a stated duration may have been rounded
NOTED_CLIPPING = 0.001  # a larger share of clipped samples gets a note
QUIET = 0.003  # -50 dB: a room with nobody speaking stays under it
UNLIKE_PAIR = 0.1  # a pair's correlation is under this at an SNR of -20 dB
KALDI_HOP_SECONDS = 0.01

BLANK = (
    "its transcript is blank, or only punctuation that is removed. Transcribe it; or, if such rows "
    "have no speech, set prepare.blank_means_silence=true."
)


class Inspector:
    """Checks entries, one for each call. It is safe to call from several threads.

    Args:
        settings: The recipe's `prepare` section.
        captures: The folder for the audio that piped commands write, or that Parquet files hold.
        paths: Tells which files are inside the project.
        needs_text: Whether audio with speech must have a transcript.
    """

    def __init__(
        self, settings: PrepareSettings, captures: Path, paths: ProjectPaths, needs_text: bool
    ) -> None:
        self.needs_text = needs_text
        self.settings, self.captures = settings, Path(os.path.abspath(captures))
        self.captured: dict[str, str | StapesError] = {}
        self.running: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.stamp = lru_cache(1024)(partial(_stamp, paths))

    def trusts(self, entry: Entry) -> bool:
        """Whether the entry is accepted without decoding its audio, under `trust_durations`.

        A file's duration in whole seconds is not trusted, since it was probably rounded.
        """
        if not entry.audio:
            return True
        whole_file = entry.end if entry.rounding else entry.stated_duration
        has_exact_duration = entry.end is not None if whole_file is None else whole_file % 1 != 0
        doubtful = entry.piped or entry.cell or entry.possible_length or entry.noisy
        doubtful = doubtful or self._lacks_transcript(entry)
        return self.settings.trust_durations and has_exact_duration and not doubtful

    def _lacks_transcript(self, entry: Entry) -> bool:
        """Whether a required transcript is empty. Then the entry is kept only if it is silent."""
        # In Kaldi an empty text means no speech. For dev and test that is believed, as by sclite.
        scored_as_silence = entry.no_words and entry.split in SPLITS[1:]
        is_silence = scored_as_silence or self.settings.blank_means_silence
        return self.needs_text and not (entry.text or is_silence)

    def __call__(self, entry: Entry) -> tuple[Utterance, list[Note]]:
        """Return the utterance and any notes on it, or raise `StapesError` to reject it."""
        if entry.end is not None and not entry.start < entry.end < math.inf:
            raise StapesError(
                f"it runs from {entry.start:g} to {entry.end:g} s. Correct the times."
            )
        stated_duration = (
            entry.stated_duration if entry.end is None else round(entry.end - entry.start, 9)
        )
        if stated_duration is not None and stated_duration > self.settings.max_seconds:
            raise StapesError(
                f"it is said to last {stated_duration:g} s. Give times in seconds, cut it into "
                "segments, or raise prepare.max_seconds."
            )
        audio = self._capture(entry.audio) if entry.piped else entry.audio
        if entry.cell:
            audio = str(parquet.extract(audio, *entry.cell, self.captures))
        utterance = Utterance(
            entry.id, audio, entry.start, stated_duration or 0, entry.text, entry.speaker, ""
        )
        utterance.subset, utterance.channel = entry.subset, entry.channel
        utterance.member, utterance.matrix = entry.member, entry.matrix
        utterance.translation, utterance.language = entry.translation, entry.language
        utterance.accent, utterance.labelled_by_model = entry.accent, entry.labelled_by_model
        utterance.document, utterance.columns = entry.document, entry.columns
        notes: list[Note] = []
        if not audio:
            # Running text may well repeat a sentence. A pair that is repeated would be a leak.
            content = f"{entry.text}\t{entry.translation}" if entry.translation else entry.id
            utterance.checksum = _checksum(content.encode())
            return utterance, notes
        if self.trusts(entry):
            place = f"{entry.start} {stated_duration} {entry.channel} {entry.member} {entry.matrix}"
            utterance.checksum = _checksum(f"{self.stamp(audio)} {place}".encode())
        elif entry.matrix is not None:
            if self._lacks_transcript(entry):
                raise StapesError(BLANK)
            self._read_matrix(utterance, entry.matrix)
        else:
            notes = self._check_audio(utterance, entry)
        if utterance.duration < SHORTEST_SECONDS:
            raise StapesError(
                f"it has only {utterance.duration:g} s of audio in {audio}. Replace or remove it."
            )
        if not entry.text:
            is_silence = self.needs_text or self.settings.blank_means_silence
            notes.append(Note("empty" if is_silence else "untranscribed", entry.id, ""))
        return utterance, notes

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

    def _read_matrix(self, utterance: Utterance, offset: int) -> None:
        matrix = read_foreign(utterance.audio, offset).astype(np.float32)
        if not np.isfinite(matrix).all():
            raise StapesError(
                f"{utterance.audio}: its features are not finite. Compute them again."
            )
        utterance.duration = utterance.duration or round(len(matrix) * KALDI_HOP_SECONDS, 2)
        utterance.checksum = _checksum(matrix.tobytes())

    def _check_audio(self, utterance: Utterance, entry: Entry) -> list[Note]:
        segment_seconds = None if entry.end is None else utterance.duration
        seconds_to_read = segment_seconds and segment_seconds + entry.rounding
        clip = Clip(utterance.audio, entry.start, seconds_to_read, entry.channel, entry.member)
        samples, rate = read_clip(clip, longest=self.settings.max_seconds + entry.rounding)
        if seconds_to_read and entry.rounding:
            if len(samples) < round(
                seconds_to_read * rate
            ):  # the file has ended: its duration was rounded
                segment_seconds = None
            else:
                samples = samples[: round(utterance.duration * rate)]
        missing, notes = utterance.duration - len(samples) / rate, []
        if missing > (OVERSHOOT_SECONDS if segment_seconds else MISSTATED_SECONDS):
            raise StapesError(
                f"it ends at {entry.start + utterance.duration:g} s, past the end of "
                f"{utterance.audio}. Correct the times."
            )
        if entry.possible_length and not _is_as_long(samples, rate, entry.possible_length):
            raise StapesError(
                f"two unknown columns seem to give a part of {utterance.audio}. Name them in "
                "prepare.columns.start and end, with times in seconds; or remove them."
            )
        if segment_seconds and missing > 1 / rate:
            notes.append(Note("shortened", entry.id, f"by {missing:.3g} s"))
        if entry.noisy:
            notes += _check_pair(utterance, entry, clip, samples, rate)
        if len(samples) >= SHORTEST_SECONDS * rate:
            if entry.text and levels.is_silent(samples):
                raise StapesError(
                    f"{utterance.audio}: is silent, but has a transcript. Replace it."
                )
            if self._lacks_transcript(entry) and not _is_quiet(samples, rate):
                raise StapesError(BLANK)
            share = levels.clipped_share(samples)
            # Never for a dev or test set, which must stay comparable with others' results.
            if share > self.settings.max_clipped_share and entry.split == "train":
                raise StapesError(
                    f"{utterance.audio}: {share:.0%} of its samples are clipped. Replace it, or "
                    "raise prepare.max_clipped_share."
                )
            if share > NOTED_CLIPPING:
                notes.append(Note("clipped", entry.id, f"{share:.1%} of its samples"))
            if self.settings.trim_db:
                first, end = levels.loud_span(samples, rate, self.settings.trim_db)
                utterance.start, samples = (
                    (round(utterance.start * rate) + first) / rate,
                    samples[first:end],
                )
        utterance.duration, utterance.rate = len(samples) / rate, rate
        utterance.checksum = _checksum(b"%d " % rate + samples.tobytes())
        return notes


def _check_pair(
    utterance: Utterance, entry: Entry, clip: Clip, clean: Samples, rate: int
) -> list[Note]:
    """Check the noisy copy of a clip, and add it to the utterance."""
    longest = len(clean) / rate + entry.rounding + MISSTATED_SECONDS
    copy = replace(clip, path=entry.noisy, duration=clip.duration or longest)
    noisy = resample(*read_clip(copy), rate)
    if abs(len(noisy) - len(clean)) > (OVERSHOOT_SECONDS + entry.rounding) * rate:
        raise StapesError(unequal_pair(entry))
    utterance.noisy, utterance.noisy_checksum = entry.noisy, _checksum(noisy.tobytes())
    noisy = fitted(noisy, len(clean))
    if abs(clean @ noisy) < UNLIKE_PAIR * np.linalg.norm(clean) * np.linalg.norm(noisy):
        return [Note("unlike_pair", entry.id, entry.noisy)]
    return []


def unequal_pair(entry: Entry) -> str:
    """Why a pair is rejected whose files differ in length."""
    return f"{entry.noisy}: is not as long as {entry.audio}. Give the same speech in both."


def _is_as_long(samples: Samples, rate: int, length: float) -> bool:
    """Whether the audio lasts `length`, in seconds, frames, milliseconds or samples.

    If it does, the clip has been cut out of its recording already.
    """
    per_second = (1, 1 / KALDI_HOP_SECONDS, 1000, rate)
    return any(abs(length / unit - len(samples) / rate) < MISSTATED_SECONDS for unit in per_second)


def _is_quiet(samples: Samples, rate: int) -> bool:
    """Whether every 25 ms block is below the level of a quiet room."""
    blocks = samples[: len(samples) - len(samples) % (rate // 40)].reshape(-1, rate // 40)
    return bool(blocks.std(1).max() < QUIET)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _stamp(paths: ProjectPaths, path: str) -> str:
    """What stands for the samples of a file that is not decoded."""
    if paths.is_inside(path) and os.path.isfile(path):  # a clone has other paths and times
        return remembered_digest(Path(path))
    if not (stamp := file_stamp(path)):
        raise StapesError(f"{path}: no such audio file. Check the path.")
    return f"{path} {stamp}"
