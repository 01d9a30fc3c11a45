"""Encoding features that arrive in pieces."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.nn.speech_model import SpeechModel

LONGEST_STEP = 64  # encoder frames at once, where no chunk size applies


class Windows:
    """Frames that are read through windows `reach` long and `hop` apart, after `lead` zeros."""

    def __init__(self, lead: int, reach: int, hop: int, empty: Tensor) -> None:
        self.reach, self.hop = reach, hop
        self.frames = F.pad(empty, (0, 0, lead, 0))
        self.skip = 0  # frames to come that lie before the next window
        self.received = self.taken = 0

    def push(self, frames: Tensor) -> None:
        self.received += len(frames)
        self.frames = torch.cat([self.frames, frames[self.skip :]])
        self.skip = max(0, self.skip - len(frames))

    @property
    def ready(self) -> int:
        return max(0, (len(self.frames) - self.reach) // self.hop + 1)

    def take(self, count: int) -> Tensor:
        """The frames under the next windows, with zeros for any that never came."""
        span = (count - 1) * self.hop + self.reach
        taken = F.pad(self.frames[:span], (0, 0, 0, max(0, span - len(self.frames))))
        self.skip += max(0, count * self.hop - len(self.frames))
        self.frames, self.taken = self.frames[count * self.hop :], self.taken + count
        return taken


class ChunkEncoder:
    """Gives what `model(features, lengths, chunk, left_chunks)` would for the whole stream."""

    def __init__(self, model: SpeechModel, chunk: int, left_chunks: int) -> None:
        self.model, self.chunk = model, chunk
        self.keep = chunk * left_chunks if left_chunks >= 0 else -1
        splice, encoder, mean = model.splice, model.encoder, model.cmvn.mean
        width = splice.before + 1 + splice.after
        self.plain = Windows(splice.before, width, splice.every, mean.new_zeros(0, len(mean)))
        empty = mean.new_zeros(0, width * len(mean))
        self.spliced = Windows(encoder.lead, encoder.reach, encoder.factor, empty)
        self.caches = [mean.new_zeros(0, 0, 0, 0)] * 2

    def accept(self, features: Tensor, last: bool = False) -> Iterator[Tensor]:
        """Raw features (frames, bins) to each chunk (frames, width) that they complete."""
        plain, spliced, encoder = self.plain, self.spliced, self.model.encoder
        if len(features):
            plain.push(self.model.cmvn(features[None], torch.tensor([len(features)]))[0])
        if count := -(-plain.received // plain.hop) - plain.taken if last else plain.ready:
            spliced.push(plain.take(count).unfold(0, plain.reach, plain.hop).mT.flatten(1))

        if last and spliced.received:
            due = int(encoder.output_lengths(torch.tensor(spliced.received))) - spliced.taken
        else:
            due = spliced.ready - spliced.ready % (self.chunk or 1)
        size = self.chunk or LONGEST_STEP
        for start in range(0, due, size):
            offset, inputs = spliced.taken, spliced.take(min(size, due - start))
            hidden, *self.caches = encoder.step(inputs[None], offset, self.keep, *self.caches)
            yield hidden[0]
