"""Streaming encoding: running the encoder chunk by chunk, as features arrive."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.nn.speech_model import SpeechModel

LONGEST_STEP = 64  # encoder frames at once, where no chunk size applies


class Windows:
    """A buffer of frames, read through sliding windows `receptive_field` long and `hop` apart."""

    def __init__(self, left_padding: int, receptive_field: int, hop: int, empty: Tensor) -> None:
        self.receptive_field, self.hop = receptive_field, hop
        self.frames = F.pad(empty, (0, 0, left_padding, 0))
        self.skip = 0  # frames to come that lie before the next window
        self.received = self.taken = 0

    def push(self, frames: Tensor) -> None:
        """Append frames, (frames, bins)."""
        self.received += len(frames)
        self.frames = torch.cat([self.frames, frames[self.skip :]])
        self.skip = max(0, self.skip - len(frames))

    @property
    def ready(self) -> int:
        """The number of complete windows that have not been taken."""
        return max(0, (len(self.frames) - self.receptive_field) // self.hop + 1)

    def take(self, count: int) -> Tensor:
        """Take the frames of the next `count` windows, with zeros for any past the end."""
        span = (count - 1) * self.hop + self.receptive_field
        taken = F.pad(self.frames[:span], (0, 0, 0, max(0, span - len(self.frames))))
        self.skip += max(0, count * self.hop - len(self.frames))
        self.frames, self.taken = self.frames[count * self.hop :], self.taken + count
        return taken


class ChunkEncoder:
    """Encodes a stream, with the result of `model(features, lengths, chunk, left_chunks)`."""

    def __init__(self, model: SpeechModel, chunk: int, left_chunks: int) -> None:
        self.model, self.chunk = model, chunk
        self.keep = chunk * left_chunks if left_chunks >= 0 else -1
        splice, encoder, mean = model.splice, model.encoder, model.cmvn.mean
        width = splice.before + 1 + splice.after
        self.unspliced = Windows(splice.before, width, splice.every, mean.new_zeros(0, len(mean)))
        empty = mean.new_zeros(0, width * len(mean))
        self.spliced = Windows(encoder.left_padding, encoder.receptive_field, encoder.factor, empty)
        self.caches = [mean.new_zeros(0, 0, 0, 0)] * 2

    def accept(self, features: Tensor, last: bool = False) -> Iterator[Tensor]:
        """Take raw features (frames, bins), and yield each chunk (T, width) that they complete.

        With `last`, the stream ends here, and its incomplete chunk is encoded too.
        """
        unspliced, spliced, encoder = self.unspliced, self.spliced, self.model.encoder
        if len(features):
            unspliced.push(self.model.cmvn(features[None], torch.tensor([len(features)]))[0])
        count = unspliced.ready
        if last:  # incomplete windows count too
            count = -(-unspliced.received // unspliced.hop) - unspliced.taken
        if count:
            spliced.push(
                unspliced.take(count)
                .unfold(0, unspliced.receptive_field, unspliced.hop)
                .mT.flatten(1)
            )

        if last and spliced.received:
            due = int(encoder.output_lengths(torch.tensor(spliced.received))) - spliced.taken
        else:
            due = spliced.ready - spliced.ready % (self.chunk or 1)
        size = self.chunk or LONGEST_STEP
        for start in range(0, due, size):
            offset, inputs = spliced.taken, spliced.take(min(size, due - start))
            hidden, *self.caches = encoder.step(inputs[None], offset, self.keep, *self.caches)
            yield hidden[0]
