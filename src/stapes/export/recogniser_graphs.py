"""Splitting an ASR model into encoder, decoder and joiner graphs. The runtime does the search.

Shapes: B utterances, T frames, J joiner width, V vocabulary size.
"""

from fractions import Fraction
from typing import TypeVar

import torch
from torch import Tensor, nn

from stapes.export.graphs import Graph
from stapes.nn.cmvn import standardise_each
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.heads import Heads, Predictor, TransducerHead

# The batch size and length of the example inputs: sizes that no model treats as a special case.
ROWS, FRAMES = 3, 203
# The logit of an impossible token. It is finite, since runtimes subtract scores from each other.
IMPOSSIBLE = -1e4

Count = TypeVar("Count", int, Tensor)


class Encoder(nn.Module):
    """From features before CMVN to the joiner's input (B, T, J), or CTC log-probs (B, T, V)."""

    def __init__(self, model: SpeechModel, head: nn.Module) -> None:
        super().__init__()
        self.cmvn, self.splice, self.encoder = model.cmvn, model.splice, model.encoder
        self.head = head

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.cmvn.scope == "speaker":  # this utterance is all that is known of the speaker
            features = standardise_each(features, lengths)
        hidden, lengths = self.encoder(*self.splice(self.cmvn(features, lengths), lengths))
        return self.head(hidden), lengths


class StretchedEncoder(Encoder):
    """An encoder whose output is upsampled by `stretch`, so that timestamps come out right.

    sherpa-onnx assumes 40 ms for each frame, and a model's frames may be longer. Each of them goes
    to the output position nearest to its time. The positions between hold filler frames, which are
    marked by a 1 in an extra last channel.
    """

    def __init__(self, model: SpeechModel, head: nn.Module, stretch: Fraction) -> None:
        super().__init__(model, head)
        self.positions, self.frames = stretch.as_integer_ratio()

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stretched output (B, T × stretch, J + 1) and its lengths (B,)."""
        encoded, lengths = super().forward(features, lengths)
        positions = torch.arange(self._position_of(encoded.size(1)))
        # For each output position, the last of the model's frames that is at or before it.
        latest = (2 * self.frames * positions + self.frames - 1) // (2 * self.positions)
        is_filler = (self._position_of(latest) != positions).to(encoded.dtype)
        marks = is_filler[None, :, None].expand(encoded.size(0), -1, -1)
        return torch.cat([encoded.index_select(1, latest), marks], 2), self._position_of(lengths)

    def _position_of(self, frame: Count) -> Count:
        return (2 * self.positions * frame + self.frames) // (2 * self.frames)


def without_fillers(stretched: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Drop the filler frames of a `StretchedEncoder`. Returns (B, T, J + 1) and the lengths."""
    positions = (stretched[0, :, -1] == 0).nonzero()[:, 0]
    return stretched[:, positions], torch.searchsorted(positions, lengths)


class Decoder(nn.Module):
    """The predictor: from the last tokens (B, context) to (B, J), and any recurrent state."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, tokens: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        tokens = tokens.clamp_min(0)  # sherpa-onnx pads the first context with -1
        return (self.predictor(tokens),) if state is None else self.predictor.resume(tokens, state)


class Joiner(nn.Module):
    """From an encoder frame (B, J) and a prediction (B, J) to logits (B, V)."""

    def __init__(self, head: TransducerHead) -> None:
        super().__init__()
        self.layers = nn.Sequential(head.activation, head.output)

    def forward(self, encoded: Tensor, predicted: Tensor) -> tuple[Tensor]:
        return (self.layers(encoded + predicted),)


class StretchedJoiner(Joiner):
    """Gives the blank probability 1 at filler frames, so that they change no token or score."""

    def __init__(self, head: TransducerHead, blank_id: int) -> None:
        super().__init__(head)
        self.blank_id = blank_id

    def forward(self, encoded: Tensor, predicted: Tensor) -> tuple[Tensor]:
        """Join a stretched encoder frame (B, J + 1) and a prediction (B, J) into logits (B, V)."""
        [logits] = super().forward(encoded[:, :-1], predicted)
        certain_blank = torch.where(torch.arange(logits.size(1)) == self.blank_id, 0.0, IMPOSSIBLE)
        return (torch.where(encoded[:, -1:] > 0, certain_blank, logits),)


def predictor_sizes(heads: Heads) -> dict[str, int]:
    """Return the decoder graph's context size in tokens, and the size of its recurrent state."""
    if not heads.transducer:
        return {"context_size": 1, "state_size": 0}
    predictor = heads.transducer.predictor
    return {"context_size": predictor.context, "state_size": predictor.state_size}


def graphs_of(
    model: SpeechModel, heads: Heads, stretch: Fraction, blank_id: int
) -> dict[str, Graph]:
    """Split an ASR model into graphs, with the input and output names that sherpa-onnx uses.

    Args:
        model: The network, for its CMVN and encoder.
        heads: Its output layers. If it has both, the transducer is exported.
        stretch: The factor by which a transducer's encoder output is upsampled; 1 for none.
        blank_id: The id of the blank token.

    Returns:
        `encoder`, `decoder` and `joiner` for a transducer, or `encoder` alone for CTC.
    """
    features = {
        "x": torch.randn(ROWS, FRAMES, len(model.cmvn.mean)),
        "x_lens": torch.full([ROWS], FRAMES),
    }
    if not (head := heads.transducer):
        assert heads.ctc
        encoder = Encoder(model, nn.Sequential(heads.ctc, nn.LogSoftmax(2)))
        return {"encoder": Graph(encoder, features, ("log_probs", "log_probs_lens"))}
    sizes, width = predictor_sizes(heads), head.output.in_features
    decoder_inputs = {"y": torch.full([ROWS, sizes["context_size"]], blank_id)}
    outputs = ["decoder_out"]
    if sizes["state_size"]:
        decoder_inputs["state"] = torch.zeros(ROWS, sizes["state_size"])
        outputs.append("next_state")
    encoder, joiner, channels = Encoder(model, head.to_joiner), Joiner(head), width
    if stretch > 1:
        encoder = StretchedEncoder(model, head.to_joiner, stretch)
        joiner = StretchedJoiner(head, blank_id)
        channels += 1
    joiner_inputs = {
        "encoder_out": torch.zeros(ROWS, channels),
        "decoder_out": torch.zeros(ROWS, width),
    }
    return {
        "encoder": Graph(encoder, features, ("encoder_out", "encoder_out_lens")),
        "decoder": Graph(Decoder(head.predictor), decoder_inputs, outputs),
        "joiner": Graph(joiner, joiner_inputs, ("logit",)),
    }


def sherpa_metadata(heads: Heads) -> dict[str, dict[str, object]]:
    """Return the ONNX metadata that sherpa-onnx needs in each of a transducer's graphs."""
    assert heads.transducer
    output = heads.transducer.output
    return {
        "encoder": {"model_type": "conformer"},  # its name for a transducer, whatever the encoder
        "decoder": {"vocab_size": output.out_features, **predictor_sizes(heads)},
        "joiner": {"joiner_dim": output.in_features},
    }
