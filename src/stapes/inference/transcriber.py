"""Long-form ASR and forced alignment, with a bundle or with any of its exports.

A recording's speech is cut into pieces that are no longer than the training utterances. The
pieces are decoded in batches, and each gives one segment of the transcript. Word timestamps come
from the frames at which the model emits each token, widened to the speech around those frames.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.audio.pauses import Piece, default_max_seconds, frame_samples, is_steady, loud_frames
from stapes.audio.recording import truncation
from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.export.hosted import HostedRecogniser
from stapes.export.portable import PortableRecogniser
from stapes.inference.audio_input import Audio, AudioInput
from stapes.recognition.aligning import AligningRecogniser
from stapes.recognition.alignment import align_tokens, spread_evenly
from stapes.recognition.heads import Heads
from stapes.recognition.recogniser import Recogniser, audible
from stapes.recognition.stream import Pacing, Stream
from stapes.recognition.transcript import LONGEST_TEXT, Segment, Transcript, Word, segments_of
from stapes.recognition.words import Emission, as_written, widened, words_of
from stapes.text.spoken import spoken_words

BATCH_SECONDS = 120  # the audio that is decoded at once


class Transcriber:
    """Transcribes and aligns recordings of any length. `stapes.load` returns one.

    Args:
        recogniser: The ASR model, from a bundle or an export.
        longest: The duration of its longest training utterance in seconds, if that is known.
        bundle: The bundle that it came from. Forced alignment and streaming need one.
        decode: The changes to the bundle's search that it was built with. Streams get them too.
    """

    def __init__(
        self,
        recogniser: Recogniser | PortableRecogniser | HostedRecogniser,
        longest: float | None,
        bundle: Bundle | None = None,
        decode: Mapping[str, object] | None = None,
    ) -> None:
        self.sample_rate: int = recogniser.sample_rate
        """The model's sample rate in Hz. Audio at any other rate is resampled."""
        self.max_seconds: float = default_max_seconds(longest)
        """The longest piece that is decoded at once, in seconds. Longer audio is cut at pauses.

        It starts as the duration of the longest training utterance, kept between 5 and 30, and
        you can set it.
        """
        self.vad: bool = True
        """Whether a voice activity detector (VAD) leaves out music, tones and silence.

        Set it to false for singing, or for whatever else the detector does not take for speech.
        """
        self._recogniser, self._bundle, self._decode = recogniser, bundle, decode or {}

    @torch.no_grad()
    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        times: bool = True,
        channel: int | None = None,
    ) -> Transcript:
        """Transcribe a recording.

        Args:
            audio: The path of an audio file, or floating-point samples in [-1, 1], shaped
                (samples,) or (channels, samples).
            sample_rate: The rate of the samples in Hz, by default the model's. Leave it out for a
                file.
            times: Whether to give each word its timestamps and confidence. That needs a CTC head, a
                transducer or Whisper, and no TorchScript export does it. Else `words` is empty.
            channel: The channel to transcribe, counted from 0. By default all are downmixed.

        Returns:
            The text and its segments, with times in seconds from the start of the recording. If a
            file is cut short, the audio that it has is transcribed and `truncated` is true.

        Raises:
            StapesError: The audio cannot be read, or has no such channel.
        """
        source = AudioInput(audio, sample_rate, channel, self.sample_rate)
        heard = self.hear(source, times and not self.why_no_word_times)
        segments = [segment for _, segment in heard if segment.text]
        return Transcript(segments, source.duration, source.truncated, channel)

    @torch.no_grad()
    def hear(self, source: AudioInput, with_times: bool) -> Iterator[tuple[Piece, Segment]]:
        """Yield each piece of a recording's speech, with what is said in it, if anything."""
        rate, longest = self.sample_rate, self._longest_piece
        if self.vad:
            pieces = source.speech(longest)
        else:
            pieces = (p for p in source.everything(longest) if not is_steady(p.samples, rate))
        for batch in self._batches(pieces):
            yield from zip(batch, self._transcribe_batch(batch, with_times), strict=True)

    @torch.no_grad()
    def transcribe_whole(self, waveforms: Sequence[Tensor]) -> list[str]:
        """Transcribe a batch of waveforms (samples,) at `sample_rate`, each in one pass."""
        return self._recognise([Piece(0, w.numpy()) for w in waveforms], with_times=False)[0]

    @torch.no_grad()
    def align(
        self, audio: Audio, text: str, sample_rate: int | None = None, channel: int | None = None
    ) -> Transcript:
        """Forced alignment: find when each word of a known transcript was spoken.

        Args:
            audio: A file's path or samples, as for `transcribe`.
            text: The transcript of the whole recording. It is normalised as the training corpus
                was, and the result has the normalised words. A number is aligned as it is spoken.
                A word that the model has no tokens for is placed between its neighbours.
            sample_rate: The rate of the samples in Hz, by default the model's. Leave it out for a
                file.
            channel: The channel to align, counted from 0. By default all are downmixed.

        Returns:
            The words with their confidences and times in seconds, in segments that end at pauses.

        Raises:
            StapesError: The model is an export or gives no word times, the file is cut short, or
                the text does not fit the audio.
        """
        bundle = self.require_bundle("aligning")
        if reason := self.why_no_word_times:
            raise StapesError(reason)
        if len(text) > LONGEST_TEXT:
            raise StapesError(
                f"the transcript has over {LONGEST_TEXT:,} characters. Align it in parts."
            )
        tokenizer, rate = bundle.blueprint.tokenizer, self.sample_rate
        transcript = spoken_words(text, bundle.blueprint.recipe.prepare.text, tokenizer)
        tokens = tokenizer.encode(" ".join(word.spoken for word in transcript if word.spoken))
        inputs: list[Tensor] = []  # what each piece is aligned by
        frame_times: list[float] = []  # when each encoder frame starts, in seconds
        loud: list[bool] = []  # the energy VAD's decision for each 10 ms of the recording
        duration = 0.0
        source = AudioInput(audio, sample_rate, channel, rate)
        for batch in self._batches(source.everything(self._longest_piece)):
            for piece, (values, frames) in zip(batch, self._to_align(batch), strict=True):
                start, duration = self._span(piece)
                inputs.append(values)
                frame_times += (start + bundle.frame_seconds * np.arange(frames)).tolist()
                # A gap in the recording before this piece counts as silence.
                loud += [False] * (piece.start // frame_samples(rate) - len(loud))
                loud += loud_frames(piece.samples, rate).tolist()
        # The words of the missing audio would be forced into the audio that is left.
        if source.recording and source.truncated:
            raise truncation(source.recording.path)
        emissions = None
        if inputs and isinstance(self._recogniser, AligningRecogniser):
            emissions = self._recogniser.align(inputs, tokens)
        elif inputs:
            emissions = align_tokens(bundle.heads, torch.cat(inputs), tokens, tokenizer.blank_id)
        if not emissions:
            raise StapesError(
                f"the transcript's {len(tokens)} tokens do not fit the {duration:.1f} s of audio. "
                "Check that the two belong together."
            )
        frame_times.append(duration)  # where the last frame ends
        emitted_words = words_of(emissions, tokenizer.spellings, lambda frame: frame_times[frame])
        written = as_written(emitted_words, transcript)
        words = self._final_word_times(written, np.array(loud), 0, duration)
        segments = segments_of(words, " ".join(word.written for word in transcript))
        return Transcript(segments, duration, channel=channel)

    def stream(
        self,
        sample_rate: int | None = None,
        pause_seconds: float = Pacing().pause_seconds,
        segment_seconds: float = Pacing().segment_seconds,
        **changes: object,
    ) -> Stream:
        """Start streaming ASR of one recording that arrives in chunks.

        Args:
            sample_rate: The rate of the audio in Hz, by default the model's.
            pause_seconds: Endpointing: a segment ends after this long without a token. 0 for never.
            segment_seconds: A segment that gets this long ends at its longest recent pause.
            **changes: Settings of the search, on top of those given to `stapes.load`. `chunk` is 16
                encoder frames unless they or the bundle set it.

        Returns:
            A new `Stream`. Give it samples with `accept`, and end it with `close`.

        Raises:
            StapesError: The model is an export, or was not trained for streaming.
        """
        bundle, changes = self.require_bundle("a stream"), {**self._decode, **changes}
        return bundle.stream(sample_rate, pause_seconds, segment_seconds, **changes)

    @property
    def why_no_word_times(self) -> str:
        """The reason why this model gives no word timestamps, or an empty string if it does."""
        if self._bundle is None:
            if isinstance(self._recogniser, PortableRecogniser):
                return ""
            if isinstance(self._recogniser, HostedRecogniser):
                return "this export gives times only in its runtime. Name the bundle."
            return "TorchScript gives no word times. Name the bundle, or export/onnx."
        if self._bundle.heads == Heads() and not isinstance(self._recogniser, AligningRecogniser):
            return (
                "word times need a CTC head or a transducer. Train the model with loss.ctc_weight."
            )
        return ""

    def _transcribe_batch(self, pieces: Sequence[Piece], with_times: bool) -> Iterator[Segment]:
        texts, batch_emissions = self._recognise(pieces, with_times)
        for piece, text, emissions in zip(pieces, texts, batch_emissions, strict=True):
            start, end = self._span(piece)
            if with_times and text and (words := self._timed_words(piece, emissions)):
                yield Segment(text, words[0].start, words[-1].end, words)
            else:  # a text that has no tokens to time, such as stray bytes, is dropped
                yield Segment("" if with_times else text, round(start, 3), round(end, 3))

    def _recognise(
        self, pieces: Sequence[Piece], with_times: bool
    ) -> tuple[list[str], list[list[Emission]]]:
        """Return each piece's text and, at least if `with_times`, the frames of its tokens."""
        recogniser = self._recogniser
        waveforms = [torch.from_numpy(piece.samples) for piece in pieces]
        if isinstance(recogniser, PortableRecogniser):
            emissions = recogniser.emissions(waveforms)
            return list(map(recogniser.spell, emissions)), emissions
        if with_times and isinstance(recogniser, AligningRecogniser):
            emissions = recogniser.transcribe_with_frames(waveforms)
            return [recogniser.spell([each.token for each in own]) for own in emissions], emissions
        texts = recogniser.transcribe(waveforms)
        if not with_times:
            return texts, [[] for _ in pieces]
        return texts, list(map(self._align_hypothesis, self._encode(pieces), texts))

    def _timed_words(self, piece: Piece, emissions: Sequence[Emission]) -> list[Word]:
        """Join a piece's tokens into words, with times from the start of the recording."""
        assert not isinstance(self._recogniser, HostedRecogniser)
        frame_seconds, spellings = self._frame_seconds, self._recogniser.spellings
        emitted_words = words_of(emissions, spellings, lambda frame: frame_seconds * frame)
        if not emitted_words:
            return []
        loud = loud_frames(piece.samples, self.sample_rate)
        return self._final_word_times(emitted_words, loud, *self._span(piece))

    def _span(self, piece: Piece) -> tuple[float, float]:
        """Return when a piece starts and ends in the recording, in seconds."""
        return piece.start / self.sample_rate, (piece.start + len(piece.samples)) / self.sample_rate

    @property
    def _frame_seconds(self) -> float:
        if isinstance(self._recogniser, PortableRecogniser):
            return self._recogniser.frame_seconds
        return self.require_bundle("aligning").frame_seconds

    def _align_hypothesis(self, encoded: Tensor, text: str) -> list[Emission]:
        """Force-align a text to the encoder output (T, D). Tokens that do not fit are spread."""
        bundle = self.require_bundle("aligning")
        tokenizer = bundle.blueprint.tokenizer
        tokens = tokenizer.encode(text)
        emissions = align_tokens(bundle.heads, encoded, tokens, tokenizer.blank_id)
        return spread_evenly(tokens, len(encoded)) if emissions is None else emissions

    def _to_align(self, pieces: Sequence[Piece]) -> list[tuple[Tensor, int]]:
        """Return each piece's encoder output, or else its waveform, and its number of frames."""
        if isinstance(recogniser := self._recogniser, AligningRecogniser):
            waveforms = (torch.from_numpy(piece.samples) for piece in pieces)
            return [(waveform, recogniser.frames_in(waveform)) for waveform in waveforms]
        return [(encoded, len(encoded)) for encoded in self._encode(pieces)]

    def _encode(self, pieces: Sequence[Piece]) -> list[Tensor]:
        """Return the encoder output (T, D) of each piece, without padding."""
        recogniser = self._recogniser
        assert isinstance(recogniser, Recogniser)
        features = recogniser.features_of([torch.from_numpy(piece.samples) for piece in pieces])
        encoded, lengths = recogniser.model(
            *audible(*features), recogniser.chunk, recogniser.left_chunks
        )
        return [row[:length].clone() for row, length in zip(encoded, lengths.tolist(), strict=True)]

    def _final_word_times(
        self, emitted_words: Sequence[Word], loud: NDArray[np.bool_], start: float, end: float
    ) -> list[Word]:
        """Widen each word to the speech around it, and count its times from the recording's start.

        Args:
            emitted_words: Words that span only the frames of their tokens, timed from `start`.
            loud: The energy VAD's decision for each 10 ms from `start`.
            start: Where this audio starts in the recording, in seconds.
            end: Where it ends. No word reaches past that.
        """
        vad_frame_seconds = frame_samples(self.sample_rate) / self.sample_rate

        def in_recording(seconds: float) -> float:
            return round(min(start + seconds, end), 3)

        return [
            Word(w.text, in_recording(w.start), in_recording(w.end), round(w.confidence, 4))
            for w in widened(emitted_words, loud, vad_frame_seconds)
        ]

    @property
    def _longest_piece(self) -> float:
        if isinstance(self._recogniser, AligningRecogniser):
            return min(self.max_seconds, self._recogniser.longest_seconds)
        return self.max_seconds

    def _batches(self, pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
        batch_size = max(2, int(BATCH_SECONDS / self.max_seconds))
        while batch := list(islice(pieces, batch_size)):
            yield batch

    def require_bundle(self, purpose: str) -> Bundle:
        """The model's bundle. For an export, raise StapesError: `purpose` needs one."""
        if self._bundle is None:
            raise StapesError(f"{purpose} needs the bundle, not an export. Name the model/ folder.")
        return self._bundle
