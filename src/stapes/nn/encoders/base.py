"""What every encoder offers.

Shapes: B utterances, T encoder frames, D width.
"""

from torch import Tensor, nn


class Encoder(nn.Module):
    """In evaluation, an utterance's output depends on neither its padding nor its batch."""

    width: int
    factor: int  # input frames for each output frame
    # An encoder that streams also has these. A run of n output frames needs
    # (n - 1) * factor + reach input frames, and the first `lead` of a stream's are zeros.
    reach: int
    lead: int

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        """Zero-padded features (B, frames, bins) to (B, T, D), with the new lengths.

        With `chunk`, attention sees a frame's own chunk and `left_chunks` before it; -1 for all.
        An encoder that reads only whole utterances need define no more than `levels`.
        """
        return self.levels(features, lengths)[-1]

    def levels(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's output and its lengths. The last is what `forward` gives."""
        raise NotImplementedError

    def step(
        self, features: Tensor, offset: int, keep: int, cache: Tensor, other_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One chunk of one stream, after `offset` output frames. Both caches start empty.

        Returns the output (1, n, D) and the caches, which hold no more than `keep` frames for
        attention unless that is negative.
        """
        raise NotImplementedError

    def factor_at(self, level: int) -> int:
        """After that many layers."""
        return self.factor

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + self.factor - 1) // self.factor

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.parameters() if weight.dim() == 2]

    def compilable(self) -> list[nn.Module]:
        return [self]
