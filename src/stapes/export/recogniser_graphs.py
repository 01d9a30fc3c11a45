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


class Stretch(nn.Module):
    """Upsamples frames by a ratio, so that timestamps come out right.

    sherpa-onnx assumes 40 ms for each frame, and a model's frames may be longer. Each of them goes
    to the output position nearest to its time, and is repeated up to the next one's. CTC merges the
    repeats. For a transducer, with `marks_fillers`, they have a 1 in an extra last channel.
    """

    def __init__(self, ratio: Fraction, marks_fillers: bool) -> None:
        super().__init__()
        self.positions, self.frames = ratio.as_integer_ratio()
        self.marks_fillers = marks_fillers

    def forward(self, encoded: Tensor) -> Tensor:
        """Map (B, T, C) to (B, T × ratio, C), or with the marks, C + 1."""
        if self.positions == self.frames:
            return encoded
        positions = torch.arange(self.position_of(encoded.size(1)))
        # For each output position, the last of the model's frames that is at or before it.
        latest = (2 * self.frames * positions + self.frames - 1) // (2 * self.positions)
        stretched = encoded.index_select(1, latest)
        if not self.marks_fillers:
            return stretched
        is_filler = (self.position_of(latest) != positions).to(encoded.dtype)
        return torch.cat([stretched, is_filler[None, :, None].expand(encoded.size(0), -1, -1)], 2)

    def position_of(self, frame: Count) -> Count:
        """The output position of a frame, and so the output's length for that many frames."""
        return (2 * self.positions * frame + self.frames) // (2 * self.frames)


class Encoder(nn.Module):
    """From features before CMVN to the joiner's input (B, T, J), or CTC log-probs (B, T, V)."""

    def __init__(self, model: SpeechModel, head: nn.Module, stretch: Stretch) -> None:
        super().__init__()
        self.cmvn, self.splice, self.encoder = model.cmvn, model.splice, model.encoder
        self.head, self.stretch = head, stretch

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.cmvn.scope == "speaker":  # this utterance is all that is known of the speaker
            features = standardise_each(features, lengths)
        hidden, lengths = self.encoder(*self.splice(self.cmvn(features, lengths), lengths))
        return self.stretch(self.head(hidden)), self.stretch.position_of(lengths)


def without_fillers(stretched: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Drop the filler frames that a `Stretch` marked. Returns (B, T, J + 1) and the lengths."""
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


class RereadingDecoder(Decoder):
    """A recurrent predictor for a runtime that keeps no state: it reads the latest tokens again."""

    def forward(self, tokens: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        """Map tokens (B, history), padded on the left with blanks or -1, to (B, J)."""
        tokens, history = tokens.clamp_min(0), tokens.size(1)
        counts = (tokens != self.predictor.blank_id).sum(1, keepdim=True)
        places = (torch.arange(history) + history - counts).clamp_max(history - 1)
        predictions = self.predictor.along(tokens.gather(1, places))  # from the first real token
        return (predictions.gather(1, counts[:, :, None].expand(-1, 1, predictions.size(2)))[:, 0],)


class Joiner(nn.Module):
    """From an encoder frame (B, J) and a prediction (B, J) to logits (B, V).

    With `has_marks`, the frame has a `Stretch`'s mark too. At a filler the blank gets probability
    1, so that it changes no token or score.
    """

    def __init__(self, head: TransducerHead, has_marks: bool, blank_penalty: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(head.activation, head.output)
        self.blank_id = head.predictor.blank_id
        self.has_marks, self.blank_penalty = has_marks, blank_penalty

    def forward(self, encoded: Tensor, predicted: Tensor) -> tuple[Tensor]:
        logits = self.layers(encoded[:, : predicted.size(1)] + predicted)
        is_blank = torch.arange(logits.size(1)) == self.blank_id
        if self.blank_penalty:
            logits = logits - self.blank_penalty * is_blank
        if self.has_marks:
            logits = torch.where(
                encoded[:, -1:] > 0, torch.where(is_blank, 0.0, IMPOSSIBLE), logits
            )
        return (logits,)


def predictor_sizes(heads: Heads) -> dict[str, int]:
    """Return the decoder graph's context size in tokens, and the size of its recurrent state."""
    if not heads.transducer:
        return {"context_size": 1, "state_size": 0}
    predictor = heads.transducer.predictor
    return {"context_size": predictor.context, "state_size": predictor.state_size}


def graphs_of(model: SpeechModel, heads: Heads, stretch: Fraction) -> dict[str, Graph]:
    """Split an ASR model into graphs, with the input and output names that sherpa-onnx uses.

    Args:
        model: The network, for its CMVN and encoder.
        heads: Its output layers. If it has both, the transducer is exported.
        stretch: The factor by which the encoder's output is upsampled; 1 for none.

    Returns:
        `encoder`, `decoder` and `joiner` for a transducer, or `encoder` alone for CTC.
    """
    features = {
        "x": torch.randn(ROWS, FRAMES, len(model.cmvn.mean)),
        "x_lens": torch.full([ROWS], FRAMES),
    }
    if not (head := heads.transducer):
        assert heads.ctc
        encoder = Encoder(
            model, nn.Sequential(heads.ctc, nn.LogSoftmax(2)), Stretch(stretch, False)
        )
        return {"encoder": Graph(encoder, features, ("log_probs", "log_probs_lens"))}
    encoder = Encoder(model, head.to_joiner, Stretch(stretch, True))
    graph = Graph(encoder, features, ("encoder_out", "encoder_out_lens"))
    return {"encoder": graph, **search_graphs(head, stretch)}


def search_graphs(
    head: TransducerHead, stretch: Fraction, blank_penalty: float = 0, history: int = 0
) -> dict[str, Graph]:
    """A transducer's `decoder` and `joiner`. With a `history`, it is a `RereadingDecoder`'s."""
    predictor, width, has_marks = head.predictor, head.output.in_features, stretch > 1
    tokens = torch.full([ROWS, history or predictor.context], predictor.blank_id)
    inputs, outputs = {"y": tokens}, ["decoder_out"]
    if predictor.state_size and not history:
        inputs["state"] = torch.zeros(ROWS, predictor.state_size)
        outputs.append("next_state")
    joiner_inputs = {
        "encoder_out": torch.zeros(ROWS, width + has_marks),
        "decoder_out": torch.zeros(ROWS, width),
    }
    return {
        "decoder": Graph((RereadingDecoder if history else Decoder)(predictor), inputs, outputs),
        "joiner": Graph(Joiner(head, has_marks, blank_penalty), joiner_inputs, ("logit",)),
    }


def sherpa_metadata(heads: Heads) -> dict[str, dict[str, object]]:
    """Return the ONNX metadata that sherpa-onnx needs in each graph of an offline model."""
    if not heads.transducer:
        return {"encoder": {"model_type": "zipformer2_ctc"}}  # it takes any encoder by this name
    output = heads.transducer.output
    return {
        "encoder": {"model_type": "conformer"},  # its name for a transducer, whatever the encoder
        "decoder": {"vocab_size": output.out_features, **predictor_sizes(heads)},
        "joiner": {"joiner_dim": output.in_features},
    }
