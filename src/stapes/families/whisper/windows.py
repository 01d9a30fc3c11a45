"""Training batches of windows: utterances alone or joined, cut to their length or padded."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.batching.buckets import shuffled_batches
from stapes.batching.mixing import draw_epoch
from stapes.batching.sources import Integers
from stapes.batching.speech import SpeechBatch, SpeechStream
from stapes.corpus.documents import documents
from stapes.corpus.manifest import Utterance
from stapes.families.whisper.config import LossSettings
from stapes.families.whisper.controls import Controls
from stapes.families.whisper.model import TAIL_SAMPLES
from stapes.nn.padding import upload
from stapes.nn.sentences import padded
from stapes.pretrained.encoder import SAMPLE_RATE

MOST_CLIPS = 24  # in one window
LONGEST_GAP = SAMPLE_RATE // 2  # between joined clips
NO_CLIP = -1


class Window(NamedTuple):
    """The plan of one training example."""

    samples: int  # of its clips and the silence before each, before any trimming
    speed: int  # an index into the source's speed factors
    gap: int  # the samples of silence between two clips
    lead: int  # and those before the first
    seed: int  # for its augmentation
    is_padded: bool
    has_timestamps: bool
    has_earlier_text: bool
    clips: Sequence[int]  # indices of utterances; the last may run past the end of a full window

    def as_row(self) -> list[int]:
        return [*self[:-1], *self.clips, *[NO_CLIP] * (MOST_CLIPS - len(self.clips))]

    @classmethod
    def of(cls, row: Integers) -> Self:
        samples, speed, gap, lead, seed, is_padded, is_timed, has_earlier, *clips = row.tolist()
        flags = bool(is_padded), bool(is_timed), bool(has_earlier)
        clips = [clip for clip in clips if clip != NO_CLIP]
        return cls(samples, speed, gap, lead, seed, *flags, clips)


class Segment(NamedTuple):
    """A clip's place in a window, in samples."""

    clip: int
    start: int
    end: int | None  # None if the clip runs past the window's end


@dataclass(frozen=True)
class WindowBatch(SpeechBatch):
    """A row for each window, whose `targets` are its whole sequence. `utterances` has all clips."""

    text_starts: Tensor  # (B,), where the tokens that count in the loss begin
    is_padded: bool  # whether the windows are all of `features`, and not only their `lengths`


@dataclass(frozen=True)
class LoadedWindows:
    """A batch as a loader worker hands it over."""

    utterances: Sequence[Utterance]
    audio: Tensor  # the windows' samples without their padding, concatenated
    audio_sizes: list[int]
    lengths: Tensor  # each window's samples if it is cut
    padded_samples: int  # of every window, if the batch is padded; otherwise 0
    sequences: Tensor
    sequence_lengths: Tensor
    text_starts: Tensor

    @property
    def ids(self) -> list[str]:
        return [utterance.id for utterance in self.utterances]

    @property
    def counts(self) -> Mapping[str, float]:
        return {
            "utterances": len(self.utterances),
            "tokens": int((self.sequence_lengths - self.text_starts).sum()),
            "frames": len(self.audio),
            "padding": len(self.lengths) * self._longest - len(self.audio),
            "seconds": len(self.audio) / SAMPLE_RATE,
        }

    @property
    def _longest(self) -> int:
        return self.padded_samples or int(self.lengths.max())

    def to(self, device: torch.device) -> WindowBatch:
        clips = upload(self.audio, device).split(self.audio_sizes)
        audio = pad_sequence(list(clips), batch_first=True)
        audio = torch.nn.functional.pad(audio, (0, self._longest - audio.size(1)))
        sequences = upload(self.sequences, device), self.sequence_lengths
        continues = torch.zeros(len(audio), dtype=torch.bool)
        return WindowBatch(
            audio[:, :, None],
            self.lengths,
            *sequences,
            self.utterances,
            continues,
            self.text_starts,
            bool(self.padded_samples),
        )


class WindowStream:
    """Plans and loads batches of windows. In an epoch, each utterance is whole in exactly one.

    A batch's size counts its audio before any padding or trimming. `augment.trim_db` shortens the
    clips of cut windows as they are loaded. Padded windows are as other runtimes would make them.

    Args:
        clips: The utterances, each of which fits a window.
        shares: The recipe's `loss` section.
        controls: The checkpoint's control tokens.
        language: The language's token, unless the model is English-only.
    """

    def __init__(
        self, clips: SpeechStream, shares: LossSettings, controls: Controls, language: int | None
    ) -> None:
        self.clips, self.shares, self.controls, self.language = clips, shares, controls, language
        self.samples, self.full = clips.source.frames, controls.window_samples
        in_documents = documents(clips.utterances)
        self.place = np.argsort(np.concatenate(in_documents))  # in the order of the documents
        self.before = np.full(len(self.place), NO_CLIP)  # the utterance before, in its document
        for document in in_documents:
            for earlier, later in pairwise(document):
                self.before[later] = earlier

    def epoch_batches(self, seed: int, epoch: int) -> list[Integers]:
        chosen, batch = draw_epoch(self.clips.portions, seed, epoch), self.clips.batch
        rng, shares = np.random.default_rng([seed, epoch]), self.shares
        # An empty transcript has no times to mark, so its clip stays alone.
        draws = np.where(self.clips.tokens[chosen] > 0, rng.random(len(chosen)), 1)
        is_long_form = draws < shares.long_form_share
        is_joined = ~is_long_form & (draws < shares.long_form_share + shares.joined_share)
        windows = [
            *(self._alone(clip, rng) for clip in chosen[~is_long_form & ~is_joined].tolist()),
            *self._joined(chosen[is_joined], rng, is_long_form=False),
            *self._joined(chosen[is_long_form], rng, is_long_form=True),
        ]
        sizes = np.array([window.samples for window in windows])
        budget = int(batch.seconds * SAMPLE_RATE)
        batches = shuffled_batches(sizes, budget, rng, batch.utterances, batch.buckets)
        if epoch <= batch.sorted_epochs:
            batches.sort(key=lambda indices: sizes[indices].max())
        return [self._as_rows([windows[index] for index in indices], rng) for indices in batches]

    def _as_rows(self, windows: Sequence[Window], rng: np.random.Generator) -> Integers:
        """Plan a batch. What makes a window costly is drawn for all, as it would pad the others."""
        has_long_form = any(window.is_padded for window in windows)
        is_padded = rng.random() < self.shares.padded_share or has_long_form
        has_earlier_text = rng.random() < self.shares.earlier_text_share
        alike = (
            w._replace(is_padded=is_padded, has_earlier_text=has_earlier_text) for w in windows
        )
        return np.array([window.as_row() for window in alike], np.int64)

    def _alone(self, clip: int, rng: np.random.Generator) -> Window:
        speed = int(rng.integers(self.samples.shape[1]))
        while self.samples[clip, speed] > self.full:  # slowed down, it would not fit
            speed += 1
        return Window(
            samples=int(self.samples[clip, speed]),
            speed=speed,
            gap=int(rng.integers(LONGEST_GAP)),
            lead=0,
            seed=int(rng.integers(1 << 62)),
            is_padded=False,
            has_timestamps=rng.random() < self.shares.timestamp_share and self._tokens(clip) > 0,
            has_earlier_text=False,
            clips=[clip],
        )

    def _joined(
        self, chosen: Integers, rng: np.random.Generator, is_long_form: bool
    ) -> Iterator[Window]:
        """Pack the clips in their documents' order, so that a window mostly has one speaker."""
        waiting = deque(chosen[np.argsort(self.place[chosen], kind="stable")].tolist())
        while waiting:
            window = self._alone(first := waiting.popleft(), rng)
            if is_long_form:  # decoding goes on from the end of a segment, and so from a pause
                lead = min(window.gap, self.full - window.samples)
                window = window._replace(lead=lead, samples=lead + window.samples)
            limit = self.full if is_long_form else rng.uniform(window.samples, self.full)
            clips, samples, tokens = [first], window.samples, self._tokens(first) + 2
            while waiting and len(clips) < MOST_CLIPS:
                start = samples + window.gap
                end = start + int(self.samples[waiting[0], window.speed])
                tokens += self._tokens(waiting[0]) + 2  # with its timestamps
                if tokens > self.controls.most_tokens // 2:  # the rest is for earlier text
                    break
                if end > limit:
                    if is_long_form and start < self.full:  # it begins the next window too
                        clips.append(waiting[0])
                        samples = self.full
                    break
                clips.append(waiting.popleft())
                samples = end
            window = window._replace(samples=samples, clips=clips)
            yield window._replace(is_padded=True, has_timestamps=True) if is_long_form else window

    def _tokens(self, clip: int) -> int:
        return int(self.clips.tokens[clip])

    def measure(self, rows: Integers) -> dict[str, float]:
        windows = list(map(Window.of, rows))
        longest = max(window.samples for window in windows)
        if windows[0].is_padded:
            longest += (self.full - longest) // self.shares.padding_stride
        return {
            "tokens": sum(1 + sum(map(self._tokens, window.clips)) for window in windows),
            "padded frames": len(windows) * longest,
        }

    def load(self, rows: Integers) -> LoadedWindows:
        windows = list(map(Window.of, rows))
        audio, segments = zip(*map(self._audio, windows), strict=True)
        prompts, texts = zip(*map(self._prompt_and_text, windows, segments), strict=True)
        sequences = [prompt + text for prompt, text in zip(prompts, texts, strict=True)]
        return LoadedWindows(
            utterances=[self.clips.utterances[clip] for window in windows for clip in window.clips],
            audio=torch.cat(audio),
            audio_sizes=list(map(len, audio)),
            lengths=torch.tensor(
                [min(len(samples) + TAIL_SAMPLES, self.full) for samples in audio]
            ),
            padded_samples=self.full if windows[0].is_padded else 0,
            sequences=padded(sequences, self.controls.end),
            sequence_lengths=torch.tensor(list(map(len, sequences))),
            text_starts=torch.tensor(list(map(len, prompts))),
        )

    def _audio(self, window: Window) -> tuple[Tensor, list[Segment]]:
        """A window's samples without its padding, and where the speech of each clip lies."""
        parts, segments, start = [torch.zeros(window.lead)], list[Segment](), window.lead
        for place, clip in enumerate(window.clips):
            samples = self.clips.source.read(clip, window.speed, window.seed + place)
            speech = self.clips.speech_in(samples, clip)
            if not window.is_padded:
                samples, speech = samples[speech], slice(0, speech.stop - speech.start)
            end = start + speech.stop if start + len(samples) <= self.full else None
            segments.append(Segment(clip, min(start + speech.start, self.full), end))
            parts += samples, torch.zeros(window.gap)
            start += len(samples) + window.gap
        return torch.cat(parts[:-1])[: self.full], segments

    def _prompt_and_text(
        self, window: Window, segments: Sequence[Segment]
    ) -> tuple[list[int], list[int]]:
        """The tokens that are given, and those that are learnt."""
        prompt = self.controls.prompt(self.language, window.has_timestamps)
        text = self._text(segments, window.has_timestamps)
        if window.has_earlier_text:
            earlier = self._text(self._earlier(window), window.has_timestamps)
            room = self.controls.most_tokens - len(prompt) - len(text)
            prompt = self.controls.earlier(earlier, room) + prompt
        return prompt, [*text, self.controls.end]

    def _earlier(self, window: Window) -> Iterator[Segment]:
        """The clips before the window's first: as many as it has, if they fit a window too."""
        clips, samples, clip = list[int](), window.lead, window.clips[0]
        while len(clips) < len(window.clips) and (clip := int(self.before[clip])) != NO_CLIP:
            samples += int(self.samples[clip, window.speed]) + window.gap
            if samples > self.full:
                break
            clips.insert(0, clip)
        start = window.lead
        for clip in clips:
            yield Segment(clip, start, end := start + int(self.samples[clip, window.speed]))
            start = end + window.gap

    def _text(self, segments: Iterable[Segment], has_timestamps: bool) -> list[int]:
        """The tokens of consecutive clips. One that crosses the window's end has only its start."""
        tokens, timestamp = list[int](), self.controls.timestamp
        for clip, start, end in segments:
            words = self.clips.tokenizer.encode(self.clips.utterances[clip].text)
            if end is None:
                tokens.append(timestamp(start))
            elif has_timestamps and words:
                tokens += [timestamp(start), *words, timestamp(end)]
            else:
                tokens += words
        return tokens
