"""Recordings of any length to text with times, by a bundle or by any of its exports."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stapes.audio.blocks import read_blocks
from stapes.audio.pauses import (
    Piece,
    frame_samples,
    is_steady,
    loud_frames,
    split_at_pauses,
    without_gaps,
)
from stapes.audio.reading import resample
from stapes.audio.recording import Recording, checked_rate, truncation
from stapes.audio.samples import BLOCK, Samples
from stapes.audio.waveforms import checked_waveform
from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.inference.portable import PortableRecogniser
from stapes.recognition.alignment import align_tokens, spread_evenly
from stapes.recognition.recogniser import audible
from stapes.recognition.stream import Stream
from stapes.recognition.transcript import LONGEST_TEXT, Segment, Transcript, Word, joined, phrases
from stapes.recognition.words import Emission, widened, words_of
from stapes.text.fitting import fitted_tokens

BATCH_SECONDS = 120
PIECE_SECONDS = (5, 30)  # the limits of `max_seconds` where it follows from the training set

Audio = str | os.PathLike[str] | Samples | Tensor


class Transcriber:
    """Audio is a file's path, or samples in [-1, 1] as (samples,) or (channels, samples)."""

    def __init__(
        self,
        recogniser: Any,
        longest: float | None,
        bundle: Bundle | None = None,
        decode: Any = None,
    ) -> None:
        self.sample_rate: int = recogniser.sample_rate
        self.max_seconds = float(np.clip(longest or np.inf, *PIECE_SECONDS))  # of one piece
        self._recogniser, self._bundle, self._decode = recogniser, bundle, decode or {}

    @torch.no_grad()
    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        times: bool = True,
        channel: int | None = None,
    ) -> Transcript:
        """`times` adds each word's, and its confidence, where the model can tell them.

        `channel`, from 0, takes that one alone. Of a file that is cut short it transcribes what
        there is, and the result's `truncated` is true.
        """
        segments, end = list[Segment](), 0
        pieces, recording = self._open(audio, sample_rate, channel)
        for batch in self._batches(pieces):
            end = batch[-1].start + len(batch[-1].samples)
            spoken = [piece for piece in batch if not is_steady(piece.samples, self.sample_rate)]
            if spoken:
                segments += self._segments(spoken, times and not self.obstacle_to_times)
        return Transcript(
            [segment for segment in segments if segment.text],
            end / self.sample_rate,
            truncated=recording is not None and recording.truncated,
            channel=channel,
        )

    @torch.no_grad()
    def align(
        self, audio: Audio, text: str, sample_rate: int | None = None, channel: int | None = None
    ) -> Transcript:
        """The times of a known text's words, after the normalisation that the corpus had."""
        bundle = self._require_bundle("aligning")
        if obstacle := self.obstacle_to_times:
            raise StapesError(obstacle)
        if len(text) > LONGEST_TEXT:
            raise StapesError(
                f"the transcript has over {LONGEST_TEXT:,} characters. Align it in parts."
            )
        blueprint, rate = bundle.blueprint, self.sample_rate
        tokens = fitted_tokens(text, blueprint.recipe.prepare.text, blueprint.vocabulary)
        hidden, times, loud, seconds = [], list[float](), list[bool](), 0.0
        pieces, recording = self._open(audio, sample_rate, channel)
        for batch in self._batches(pieces):
            for piece, own in zip(batch, self._encode(batch), strict=True):
                hidden.append(own)
                seconds = (piece.start + len(piece.samples)) / rate
                times += (piece.start / rate + bundle.frame_seconds * np.arange(len(own))).tolist()
                loud += [False] * (piece.start // frame_samples(rate) - len(loud))  # in a gap
                loud += loud_frames(piece.samples, rate).tolist()
        if recording and recording.truncated:  # the lost words would be forced upon the rest
            raise truncation(recording.path)
        if not (hidden and (emissions := align_tokens(bundle.model, torch.cat(hidden), tokens))):
            raise StapesError(
                f"the transcript's {len(tokens)} tokens do not fit the {seconds:.1f} s of audio. "
                "Check that the two belong together."
            )
        cores = words_of(emissions, blueprint.vocabulary.spellings, [*times, seconds].__getitem__)
        words = self._placed(cores, np.array(loud), 0, seconds)
        return Transcript(
            [Segment(joined(own), own[0].start, own[-1].end, own) for own in phrases(words)],
            seconds,
            channel=channel,
        )

    def stream(self, sample_rate: int | None = None, **settings: Any) -> Stream:
        """For audio that arrives in pieces."""
        return self._require_bundle("a stream").stream(sample_rate, **self._decode | settings)

    @property
    def obstacle_to_times(self) -> str:
        """Why this model cannot tell when a word was said; empty if it can."""
        if self._bundle is None:
            portable = isinstance(self._recogniser, PortableRecogniser)
            return (
                ""
                if portable
                else "TorchScript gives no word times. Name the bundle, or export/onnx."
            )
        if self._bundle.blueprint.recipe.obstacle_to_graphs:
            return (
                "word times need a CTC head or a transducer. Train the model with loss.ctc_weight."
            )
        return ""

    def _segments(self, pieces: Sequence[Piece], timed: bool) -> Iterator[Segment]:
        waveforms, recogniser = (
            [torch.from_numpy(piece.samples) for piece in pieces],
            self._recogniser,
        )
        emitted: Sequence[Sequence[Emission]] = [()] * len(pieces)
        if isinstance(recogniser, PortableRecogniser):
            texts = list(map(recogniser.spell, emitted := recogniser.emissions(waveforms)))
        else:
            texts = recogniser.transcribe(waveforms)
            if timed:
                emitted = list(map(self._emissions, self._encode(pieces), texts))
        for piece, text, emissions in zip(pieces, texts, emitted, strict=True):
            start, end = (
                at / self.sample_rate for at in (piece.start, piece.start + len(piece.samples))
            )
            cores = []
            if timed and text:
                step = (self._bundle or recogniser).frame_seconds
                cores = words_of(emissions, recogniser.spellings, step.__mul__)
            if cores:
                words = self._placed(
                    cores, loud_frames(piece.samples, self.sample_rate), start, end
                )
                yield Segment(text, words[0].start, words[-1].end, words)
            elif not timed:  # with times, a text that has no tokens, such as stray bytes, is none
                yield Segment(text, round(start, 3), round(end, 3))

    def _emissions(self, hidden: Tensor, text: str) -> list[Emission]:
        bundle = self._require_bundle("aligning")
        tokens = bundle.blueprint.vocabulary.encode(text)
        found = align_tokens(bundle.model, hidden, tokens)
        return spread_evenly(tokens, len(hidden)) if found is None else found

    def _encode(self, pieces: Sequence[Piece]) -> list[Tensor]:
        own = self._recogniser
        features = own.features_of([torch.from_numpy(piece.samples) for piece in pieces])
        hidden, counts = own.model(*audible(*features), own.chunk, own.left_chunks)
        return [row[:count].clone() for row, count in zip(hidden, counts.tolist(), strict=True)]

    def _placed(self, cores: Sequence[Word], loud: Any, start: float, end: float) -> list[Word]:
        """Times within a piece, to times within the recording."""
        step = frame_samples(self.sample_rate) / self.sample_rate

        def moved(seconds: float) -> float:
            return round(min(start + seconds, end), 3)

        return [
            Word(w.text, moved(w.start), moved(w.end), round(w.confidence, 4))
            for w in widened(cores, loud, step)
        ]

    def _open(
        self, audio: Audio, sample_rate: int | None, channel: int | None
    ) -> tuple[Iterator[Piece], Recording | None]:
        """Pieces of one channel at the model's rate, and the file that they come from, if any."""
        rate = self.sample_rate
        if isinstance(audio, str | os.PathLike):
            if sample_rate:
                raise StapesError("a file knows its own rate. Leave out sample_rate.")
            recording = Recording(Path(audio))
            pieces = split_at_pauses(read_blocks(recording, rate, channel), rate, self.max_seconds)
            return without_gaps(pieces, recording.gaps, rate), recording
        given_rate = checked_rate(sample_rate or rate, "the audio")
        samples = resample(checked_waveform(audio, channel).numpy(), given_rate, rate)
        blocks = np.array_split(samples, len(samples) // BLOCK + 1)
        return split_at_pauses(blocks, rate, self.max_seconds), None

    def _batches(self, pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
        while batch := list(islice(pieces, max(2, int(BATCH_SECONDS / self.max_seconds)))):
            yield batch

    def _require_bundle(self, purpose: str) -> Bundle:
        if self._bundle is None:
            raise StapesError(f"{purpose} needs the bundle, not an export. Name the model/ folder.")
        return self._bundle
