"""Training batches of windows: utterances alone or joined, cut to their length or padded."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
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
from stapes.nn.sentences import padded
from stapes.pretrained.encoder import SAMPLE_RATE

MOST_CLIPS = 24  # in one window
LONGEST_GAP = SAMPLE_RATE // 2  # between joined clips
NO_CLIP = -1


class Window(NamedTuple):
    """The plan of one training example."""

    samples: int  # of its clips and the silence before each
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


@dataclass(frozen=True)
class WindowBatch(SpeechBatch):
    """A row for each window, whose `targets` are its whole sequence. `utterances` has all clips."""

    text_starts: Tensor  # (B,), where the tokens that count in the loss begin


@dataclass(frozen=True)
class LoadedWindows:
    """A batch as a loader worker hands it over."""

    utterances: Sequence[Utterance]
    audio: Tensor  # the windows' samples without their padding, concatenated
    audio_sizes: list[int]
    lengths: Tensor  # each window's samples with its padding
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
            "padding": int(self.lengths.sum()) - len(self.audio),
            "seconds": len(self.audio) / SAMPLE_RATE,
        }

    def to(self, device: torch.device) -> WindowBatch:
        audio = pad_sequence(list(self.audio.to(device).split(self.audio_sizes)), batch_first=True)
        audio = torch.nn.functional.pad(audio, (0, int(self.lengths.max()) - audio.size(1)))
        sequences = self.sequences.to(device), self.sequence_lengths
        continues = torch.zeros(len(audio), dtype=torch.bool)
        return WindowBatch(
            audio[:, :, None],
            self.lengths,
            *sequences,
            self.utterances,
            continues,
            self.text_starts,
        )


class WindowStream:
    """Plans and loads batches of windows. In an epoch, each utterance is whole in exactly one.

    A batch's size counts its audio before any padding to a full window. So a padded window is one
    among a batch's others, and does not get a step to itself.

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
        rows = np.array([window.as_row() for window in windows], np.int64)
        return [rows[indices] for indices in batches]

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
            is_padded=rng.random() < self.shares.padded_share,
            has_timestamps=rng.random() < self.shares.timestamp_share and self._tokens(clip) > 0,
            has_earlier_text=rng.random() < self.shares.earlier_text_share,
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

    def _length(self, window: Window) -> int:
        return self.full if window.is_padded else min(window.samples + TAIL_SAMPLES, self.full)

    def measure(self, rows: Integers) -> dict[str, float]:
        windows = list(map(Window.of, rows))
        cut = [length for length in map(self._length, windows) if length < self.full]
        return {
            "tokens": sum(1 + sum(map(self._tokens, window.clips)) for window in windows),
            "padded frames": len(cut) * max(cut, default=0) + (len(rows) - len(cut)) * self.full,
        }

    def load(self, rows: Integers) -> LoadedWindows:
        windows = list(map(Window.of, rows))
        audio = list(map(self._audio, windows))
        prompts, texts = zip(*map(self._prompt_and_text, windows), strict=True)
        sequences = [prompt + text for prompt, text in zip(prompts, texts, strict=True)]
        return LoadedWindows(
            utterances=[self.clips.utterances[clip] for window in windows for clip in window.clips],
            audio=torch.cat(audio),
            audio_sizes=list(map(len, audio)),
            lengths=torch.tensor(list(map(self._length, windows))),
            sequences=padded(sequences, self.controls.end),
            sequence_lengths=torch.tensor(list(map(len, sequences))),
            text_starts=torch.tensor(list(map(len, prompts))),
        )

    def _audio(self, window: Window) -> Tensor:
        parts = [torch.zeros(window.lead)]
        for place, clip in enumerate(window.clips):
            parts += [self.clips.source.read(clip, window.speed, window.seed + place)]
            parts += [torch.zeros(window.gap)]
        return torch.cat(parts)[: window.samples]

    def _prompt_and_text(self, window: Window) -> tuple[list[int], list[int]]:
        """The tokens that are given, and those that are learnt."""
        prompt = self.controls.prompt(self.language, window.has_timestamps)
        text = self._text(window.clips, window)
        if window.has_earlier_text:
            room = self.controls.most_tokens - len(prompt) - len(text)
            prompt = self.controls.earlier(self._text(self._earlier(window), window), room) + prompt
        return prompt, [*text, self.controls.end]

    def _earlier(self, window: Window) -> list[int]:
        """The clips before the window's first: as many as it has, if they fit a window too."""
        clips, samples, clip = list[int](), window.lead, window.clips[0]
        while len(clips) < len(window.clips) and (clip := int(self.before[clip])) != NO_CLIP:
            samples += int(self.samples[clip, window.speed]) + window.gap
            if samples > self.full:
                break
            clips.insert(0, clip)
        return clips

    def _text(self, clips: Sequence[int], window: Window) -> list[int]:
        """The tokens of consecutive clips. One that crosses the window's end has only its start."""
        tokens, start, timestamp = list[int](), window.lead, self.controls.timestamp
        for clip in clips:
            end = start + int(self.samples[clip, window.speed])
            words = self.clips.tokenizer.encode(self.clips.utterances[clip].text)
            if end > self.full:
                tokens.append(timestamp(start))
            elif window.has_timestamps and words:
                tokens += [timestamp(start), *words, timestamp(end)]
            else:
                tokens += words
            start = end + window.gap
        return tokens
