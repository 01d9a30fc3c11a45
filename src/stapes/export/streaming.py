"""The graphs of a streaming ASR model, in the forms that sherpa-onnx's online recogniser loads.

The runtime knows the states of only a few architectures, but it never looks inside them. So all of
a stream's state is packed into one tensor, which poses as an LSTM's for a transducer, and as a
Zipformer's for CTC. A row of zeros is the start of a stream.

Shapes: B streams, S a stream's state, T encoder frames in a chunk, J joiner width, V vocabulary.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor, nn

from stapes.export.graphs import Graph
from stapes.export.recogniser_graphs import ROWS, Stretch, search_graphs
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.heads import Heads

BATCH = -1  # in a state's shape


class Chunks(NamedTuple):
    """How a stream is encoded, in encoder frames.

    Attributes:
        size: The frames that each step makes.
        keep: The earlier frames that attention sees.
        horizon: From this frame on, absolute positions stop growing, as training had no later ones.
    """

    size: int
    keep: int
    horizon: int


class StreamRecord(TypedDict):
    """What a runner of the encoder graph must know, as `export.json` has it."""

    window: int  # the feature frames that each step takes
    shift: int  # and how many of them it consumes
    tail_seconds: float  # the silence to append, so that the last step covers the audio's end
    states: list[list[int]]  # each state's shape, with -1 for the batch. One of one axis is int64.


class StreamingEncoder(nn.Module):
    """One step of many streams, each at its own point: CMVN, splicing, the encoder and a head.

    Args:
        model: The network.
        head: Maps the encoder's output to the joiner's input, or to CTC's log-probabilities.
        stretch: Brings the head's output to the runtime's frame rate.
        chunks: How the stream is encoded.
    """

    def __init__(
        self, model: SpeechModel, head: nn.Module, stretch: Stretch, chunks: Chunks
    ) -> None:
        super().__init__()
        self.cmvn, self.splice, self.encoder = model.cmvn, model.splice, model.encoder
        self.head, self.stretch, self.chunks = head, stretch, chunks
        splice, encoder, bins = self.splice, self.encoder, len(model.cmvn.mean)
        self.splice_width = splice.before + 1 + splice.after
        # The runtime pads nothing on the left, so the frames before a window are in the state.
        self.spliced_shift = chunks.size * encoder.factor
        self.new_spliced = self.spliced_shift - encoder.factor + encoder.receptive_field
        self.new_spliced -= encoder.left_padding
        self.shift = self.spliced_shift * splice.every
        self.window = max((self.new_spliced - 1) * splice.every + 1 + splice.after, self.shift)
        self.sizes = [1, splice.before * bins, encoder.left_padding * self.splice_width * bins]
        self.sizes += encoder.cache_sizes(chunks.keep)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map raw features (B, window, bins) and states (B, S) to the output and new states."""
        count, raw_before, spliced_before, *caches = state.split(self.sizes, 1)
        frames = (features - self.cmvn.mean) * self.cmvn.inverse_deviation
        frames, raw_before = _after(raw_before, frames, self.shift)
        if self.splice_width > 1 or self.splice.every > 1:
            frames = frames.unfold(1, self.splice_width, self.splice.every).mT.flatten(2)
        frames = frames[:, : self.new_spliced]
        frames, spliced_before = _after(spliced_before, frames, self.spliced_shift)
        offsets = count[:, 0].long()
        hidden, caches = self.encoder.step_streams(frames, offsets, self.chunks.keep, caches)
        count = (count + self.chunks.size).clamp_max(max(self.chunks.horizon, self.chunks.keep))
        parts = (count, raw_before, spliced_before, *caches)
        state = torch.cat([part for part, size in zip(parts, self.sizes, strict=True) if size], 1)
        return self.stretch(self.head(hidden)), state

    def forward(self, features: Tensor, state: Tensor, *unused: Tensor) -> tuple[Tensor, ...]:
        """A step with the state as (1, B, S). The runtime's other states are passed through."""
        output, state = self.step(features, state[0])
        return output, state[None], *(each.clone() for each in unused)


def _after(before: Tensor, frames: Tensor, shift: int) -> tuple[Tensor, Tensor]:
    """Put the flat frames `before` ahead of (B, frames, bins). Also returns the next step's."""
    if not (count := before.size(1) // frames.size(2)):
        return frames, before
    frames = torch.cat([before.unflatten(1, (count, frames.size(2))), frames], 1)
    return frames, frames[:, shift : shift + count].flatten(1)


class StreamingGraphs:
    """A streaming model, cut into graphs.

    Args:
        model: The network, for its CMVN and encoder.
        heads: Its output layers. If it has both, the transducer is exported.
        chunks: How the stream is encoded.
        stretch: The runtime's frames for each of the encoder's. A chunk must make a whole number.
        blank_penalty: It is built into a transducer's joiner.
        history: How many of the latest tokens an LSTM predictor reads again at each token, since
            the runtime keeps no state for it.

    Attributes:
        graphs: `encoder`, and for a transducer `decoder` and `joiner`.
        metadata: What sherpa-onnx needs in each.
        context: The tokens that the decoder reads.
    """

    def __init__(
        self,
        model: SpeechModel,
        heads: Heads,
        chunks: Chunks,
        stretch: Fraction,
        blank_penalty: float,
        history: int,
    ) -> None:
        head, self.graphs = heads.transducer, {}
        if head:
            encoder = StreamingEncoder(model, head.to_joiner, Stretch(stretch, True), chunks)
        else:
            assert heads.ctc
            log_probs = nn.Sequential(heads.ctc, nn.LogSoftmax(2))
            encoder = StreamingEncoder(model, log_probs, Stretch(stretch, False), chunks)
        self.window, self.shift, size = encoder.window, encoder.shift, sum(encoder.sizes)
        self.states, declared = _as_lstm(size) if head else _as_zipformer(size)
        self.metadata = {"encoder": {"T": self.window, "decode_chunk_len": self.shift, **declared}}

        states = {f"state_{n}": state for n, state in enumerate(first_states(self.states, ROWS))}
        inputs = {"x": torch.randn(ROWS, self.window, len(model.cmvn.mean))} | states
        outputs = ["encoder_out" if head else "log_probs", *(f"next_{name}" for name in states)]
        axes = [[0], *([shape.index(BATCH)] for shape in self.states)]
        self.graphs["encoder"], self.context = Graph(encoder, inputs, outputs, axes), 1
        if head:
            history = history if head.predictor.state_size else 0
            self.context = history or head.predictor.context
            self.graphs |= search_graphs(head, stretch, blank_penalty, history)
            self.metadata["decoder"] = {
                "vocab_size": head.output.out_features,
                "context_size": self.context,
            }

    def record(self, hop_seconds: float) -> StreamRecord:
        """How to run the encoder, given the time between two feature frames."""
        # The runtime takes a step only when it has a frame more than the window.
        tail = math.ceil(10 * (self.window + 2) * hop_seconds) / 10
        return StreamRecord(
            window=self.window, shift=self.shift, tail_seconds=tail, states=self.states
        )


def first_states(shapes: Sequence[Sequence[int]], streams: int) -> list[Tensor]:
    """The states of new streams, for the `states` of a `StreamRecord`."""
    return [
        torch.zeros(
            [streams if size == BATCH else size for size in shape],
            dtype=torch.int64 if len(shape) == 1 else torch.float32,
        )
        for shape in shapes
    ]


def _as_lstm(size: int) -> tuple[list[list[int]], dict[str, object]]:
    """The shapes of the states, and the metadata, of an LSTM whose hidden state has this size."""
    sizes = {"num_encoder_layers": 1, "d_model": size, "rnn_hidden_size": 1}
    return [[1, BATCH, size], [1, BATCH, 1]], {"model_type": "lstm", **sizes}


def _as_zipformer(size: int) -> tuple[list[list[int]], dict[str, object]]:
    """Likewise for a Zipformer of one tiny layer, whose cached key has this size."""
    shapes = [[1, BATCH, size], [1, BATCH, 1, 3], *[[1, BATCH, 1]] * 2, *[[BATCH, 4, 1]] * 2]
    sizes = dict.fromkeys(("num_encoder_layers", "left_context_len", "num_heads"), 1)
    sizes |= {"query_head_dims": size, "value_head_dims": 1}
    sizes |= {"encoder_dims": 4, "cnn_module_kernels": 3}
    return [*shapes, [BATCH, 128, 3, 19], [BATCH]], {"model_type": "zipformer2", **sizes}
