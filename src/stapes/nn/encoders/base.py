"""The base class of speech encoders.

Shapes: B utterances, T encoder frames, D the encoder's width.
"""

from torch import Tensor, nn

from stapes.config.spans import RunLength


class Encoder(nn.Module):
    """Maps padded features to hidden states, usually at a lower frame rate.

    A subclass sets `width` and `factor`, and defines `layer_outputs`. To stream, it also sets
    `receptive_field` and `left_padding` and defines `step`; if it has attention, it overrides
    `forward` to honour `chunk`. The other methods have defaults.

    In evaluation mode, an utterance's output must depend on neither its padding nor the rest of its
    batch. For the TorchScript export, the code must be in the subset that TorchScript compiles.

    Attributes:
        width: D, the size of each output frame.
        factor: The subsampling factor: input frames for each output frame.
        receptive_field: For streaming, the input frames that `step` needs for one output frame. For
            n output frames it gets `(n - 1) * factor + receptive_field`.
        left_padding: For streaming, the frames of zeros to put before a stream's first frame.
    """

    width: int
    factor: int
    receptive_field: int
    left_padding: int

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        """Encode a batch. By default this is the last of `layer_outputs`, with full context.

        Args:
            features: Normalised features (B, frames, bins), padded with zeros.
            lengths: Frames in each utterance, (B,). They may be on the CPU while `features` is not.
            chunk: Limit attention to chunks of this many encoder frames; 0 for full context.
            left_chunks: Earlier chunks that a frame also attends to; -1 for all.

        Returns:
            The output (B, T, D), whose padding may hold any finite values, and its lengths (B,).
        """
        return self.layer_outputs(features, lengths)[-1]

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Encode a batch with full context. `features` and `lengths` are as in `forward`.

        Returns:
            An output (B, T, D) and its lengths (B,) for each of the settings' `readable_layers`, or
                for the last layer alone if that is 0. The last pair is the encoder's output.
        """
        raise NotImplementedError

    def step(
        self, features: Tensor, offset: int, keep: int, cache: Tensor, other_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode the next chunk of one stream, with the result that `forward` has for it.

        Args:
            features: The input of n output frames, (1, (n - 1) * factor + receptive_field, bins).
            offset: The number of output frames before this chunk.
            keep: The most frames to keep in an attention cache; negative for all.
            cache: What the previous step returned, in any layout. It has no elements at first.
            other_cache: A second such cache, for example for convolutions.

        Returns:
            The output (1, n, D), and the two caches for the next step.
        """
        raise NotImplementedError

    def cache_sizes(self, keep: int) -> list[int]:
        """For `step_streams`: the number of values in each of one stream's caches."""
        raise NotImplementedError

    def step_streams(
        self, features: Tensor, offsets: Tensor, keep: int, caches: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Like `step`, for B streams that began at different times, with caches of a fixed size.

        This is what `onnx_streaming` exports, if the settings say `exports_streams`.

        Args:
            features: As for `step`, with a row for each stream.
            offsets: The number of output frames before this chunk, (B,).
            keep: The frames in an attention cache. Those before a stream's start must be masked.
            caches: A tensor (B, size) for each of `cache_sizes`. They are zeros at first.

        Returns:
            The output (B, n, D), and the caches for the next step.
        """
        raise NotImplementedError

    def move_to(self, step: int, run: RunLength) -> None:
        """For schedules: called before each step of training from scratch, with those so far."""

    def factor_at(self, level: int) -> int:
        """The subsampling factor after `level` layers. Override it if layers subsample."""
        return self.factor

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """The output lengths for these input lengths: by default, ceil(lengths / factor)."""
        return (lengths + self.factor - 1) // self.factor

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that the Muon optimizer orthogonalises: by default, all 2-D ones."""
        return [weight for weight in self.parameters() if weight.dim() == 2]

    def layer_stack(self) -> list[nn.Module]:
        """The front end and then each layer, for `train.layer_decay` and FSDP: by default, none."""
        return []

    def compilable(self) -> list[nn.Module]:
        """The modules to give to `torch.compile`: by default, the whole encoder."""
        return [self]
