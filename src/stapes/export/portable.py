"""Running an ASR model from its ONNX or `torch.export` graphs, with greedy search.

The folder has sherpa-onnx's layout. A transducer has an encoder, a decoder (the predictor) and a
joiner, and a CTC model has only an encoder.

Shapes: B utterances, T frames, J joiner width, V vocabulary size.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal, TypedDict

import torch
from pydantic import JsonValue, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.errors import StapesError
from stapes.export.graphs import Run, load_graph
from stapes.export.layout import EXPORT_AGAIN, GRAPHS_VERSION, RECORD, SUFFIXES
from stapes.export.recogniser_graphs import without_fillers
from stapes.export.streaming import StreamRecord, first_states
from stapes.io.digests import file_digest
from stapes.io.files import read_json
from stapes.recognition.words import Emission
from stapes.text.spelling import spell, spelling_of_byte

# Shorter input is padded to this, since tracing may have assumed more than a few frames.
FEWEST_FRAMES = 64
RECORD_NEEDS = {
    "format": Literal["onnx", "onnx_int8", "onnx_streaming", "onnx_streaming_int8", "torch_export"],
    "graphs": tuple[Literal["encoder"]]
    | tuple[Literal["encoder"], Literal["decoder"], Literal["joiner"]],
    "context_size": PositiveInt,
    "state_size": NonNegativeInt,
    "max_symbols": PositiveInt,
    "frame_seconds": PositiveFloat,
    "longest_seconds": float | None,
    "features": {"type": str, "sample_rate": int, "bins": int},
    "spellings": list[str],
    "blank_id?": NonNegativeInt,
    "stream?": {
        "window": PositiveInt,
        "shift": PositiveInt,
        "tail_seconds": PositiveFloat,
        "states": list[list[int]],
    },
}
SINCE_VERSION_2 = {"stretch": PositiveFloat, "digests": dict[str, str]}


class GraphsRecord(TypedDict):
    """What is read from the export.json in a folder of graphs."""

    format: str
    graphs: list[str]  # the file names, without their suffix
    digests: dict[str, str]  # by file name
    context_size: int  # the latest tokens that the decoder reads
    state_size: int  # the width of the decoder's recurrent state; 0 if it is stateless
    max_symbols: int  # the most tokens that one frame may emit
    frame_seconds: float  # the frame shift of the encoder graph's output
    stretch: float  # the encoder graph's frames for each frame of the model
    longest_seconds: float | None  # the duration of the longest training utterance
    features: dict[str, JsonValue]
    spellings: list[str]  # the text of each token
    blank_id: int
    stream: StreamRecord | None  # None unless the encoder takes a chunk at a time


class PortableRecogniser:
    """An exported CTC model or transducer, loaded from its folder of graphs.

    Raises:
        StapesError: A file is missing or damaged, or is not the one that was exported.
    """

    def __init__(self, folder: Path) -> None:
        record = _read_record(folder / RECORD)
        self.spellings, self.blank_id = record["spellings"], record["blank_id"]
        if self.blank_id >= len(self.spellings):
            raise StapesError(f"{folder / RECORD}: has a damaged blank_id. {EXPORT_AGAIN}")
        self.stretch, self.stream = record["stretch"], record["stream"]
        self.frame_seconds = record["frame_seconds"] * self.stretch  # without the filler frames
        self.longest_seconds, self.max_symbols = record["longest_seconds"], record["max_symbols"]
        self.context, self.state_size = record["context_size"], record["state_size"]
        try:
            features = FeatureSettings.model_validate(record["features"])
        except ValueError:
            raise StapesError(f"{folder / RECORD}: has damaged features. {EXPORT_AGAIN}") from None
        self.features, self.sample_rate = build_front_end(features), features.sample_rate
        files = {name: folder / f"{name}{SUFFIXES[record['format']]}" for name in record["graphs"]}
        for file in sorted({*files.values(), *(folder / name for name in record["digests"])}):
            if not file.is_file():
                raise StapesError(f"{file}: there is no such file. {EXPORT_AGAIN}")
            if record["digests"] and record["digests"].get(file.name) != file_digest(file):
                raise StapesError(f"{file}: is not the file that was exported. {EXPORT_AGAIN}")
        self.graphs: dict[str, Run] = {name: load_graph(file) for name, file in files.items()}

    def spell(self, emissions: Sequence[Emission]) -> str:
        """Join the emitted tokens into text."""
        return spell([emission.token for emission in emissions], self.spellings)

    def emissions(self, waveforms: Sequence[Tensor]) -> list[list[Emission]]:
        """Decode waveforms at `sample_rate`, and return each one's tokens with their frames."""
        return self.emissions_of(*self.features([self.flushed(each) for each in waveforms]))

    def flushed(self, waveform: Tensor) -> Tensor:
        """A waveform with the silence after it that a streaming export needs."""
        seconds = self.stream["tail_seconds"] if self.stream else 0
        return F.pad(waveform, (0, round(seconds * self.sample_rate)))

    @torch.no_grad()
    def emissions_of(self, features: Tensor, lengths: Tensor) -> list[list[Emission]]:
        """Like `emissions`, from features (B, T, bins) before CMVN and their lengths (B,)."""
        if self.stream:
            hidden, counts = self._encode_streams(features, lengths, self.stream)
        else:
            padded = F.pad(features, (0, 0, 0, max(0, FEWEST_FRAMES - features.size(1))))
            hidden, counts = self.graphs["encoder"](padded, lengths.clamp_min(1))
        if self.stretch > 1:
            hidden, counts = without_fillers(hidden, counts)
        counts = counts * (lengths > 0)
        if "joiner" in self.graphs:
            return self._greedy_transducer(hidden, counts)
        rows = zip(hidden, counts.tolist(), strict=True)
        return [_greedy_ctc(log_probs[:count], self.blank_id) for log_probs, count in rows]

    def _encode_streams(
        self, features: Tensor, lengths: Tensor, stream: StreamRecord
    ) -> tuple[Tensor, Tensor]:
        """Take the steps that sherpa-onnx would. Returns their output (B, T, ·) and its lengths."""
        window, shift, chunks = stream["window"], stream["shift"], []
        states = first_states(stream["states"], len(features))
        for start in range(0, features.size(1) - window, shift):
            frames = features[:, start : start + window].contiguous()
            chunk, *states = self.graphs["encoder"](frames, *states)
            chunks.append(chunk)
        steps = (lengths - window + shift - 1) // shift
        return torch.cat(chunks, 1), steps * chunks[0].size(1)

    def _greedy_transducer(self, encoded: Tensor, counts: Tensor) -> list[list[Emission]]:
        """Batched greedy transducer search over the encoder output (B, T, J) and lengths (B,)."""
        emissions: list[list[Emission]] = [[] for _ in counts]
        context = torch.full([len(counts), self.context], self.blank_id)
        state = [torch.zeros(len(counts), self.state_size)] if self.state_size else []
        predicted, *state = self.graphs["decoder"](context, *state)
        for frame, encoder_out in enumerate(encoded.transpose(0, 1).contiguous()[: counts.max()]):
            emitting = (frame < counts)[:, None]  # the rows that have had no blank at this frame
            for _ in range(self.max_symbols):
                [logits] = self.graphs["joiner"](encoder_out, predicted)
                tokens = logits.argmax(1, keepdim=True)
                emitting = emitting & (tokens != self.blank_id)
                if not (rows := emitting.nonzero()[:, 0].tolist()):
                    break
                probs = logits.softmax(1).amax(1).tolist()
                for row in rows:
                    emissions[row].append(Emission(int(tokens[row]), frame, frame + 1, probs[row]))
                context = torch.where(emitting, torch.cat([context[:, 1:], tokens], 1), context)
                advanced = self.graphs["decoder"](context, *state)
                pairs = zip(advanced, (predicted, *state), strict=True)
                predicted, *state = (torch.where(emitting, new, old) for new, old in pairs)
        return emissions


def _read_record(path: Path) -> GraphsRecord:
    """Read and check export.json, and upgrade it to the latest format version."""
    stored = read_json(path, GRAPHS_VERSION, RECORD_NEEDS, EXPORT_AGAIN)
    spellings, stretch, digests = stored["spellings"], 1, {}
    if stored.get("version", 1) > 1:
        stored = read_json(path, GRAPHS_VERSION, SINCE_VERSION_2, EXPORT_AGAIN)
        stretch, digests = stored["stretch"], stored["digests"]
    else:
        # Version 1 spells SentencePiece's byte fallback tokens by their names, such as <0x41>.
        byte_tokens = {f"<0x{byte:02X}>": spelling_of_byte(byte) for byte in range(256)}
        if byte_tokens.keys() <= set(spellings):
            spellings = [byte_tokens.get(spelling, spelling) for spelling in spellings]
    return GraphsRecord(
        format=stored["format"],
        graphs=stored["graphs"],
        digests=digests,
        context_size=stored["context_size"],
        state_size=stored["state_size"],
        max_symbols=stored["max_symbols"],
        frame_seconds=stored["frame_seconds"],
        stretch=stretch,
        longest_seconds=stored["longest_seconds"],
        features=stored["features"],
        spellings=spellings,
        blank_id=stored.get("blank_id", 0),  # older exports lack it, and have the blank first
        stream=stored.get("stream"),
    )


def _greedy_ctc(log_probs: Tensor, blank_id: int) -> list[Emission]:
    """Greedy CTC search over (T, V): take the best path, merge repeats and drop blanks."""
    best = log_probs.exp().max(1)
    probs, path = best.values.tolist(), best.indices.tolist()
    runs = ((token, list(run)) for token, run in groupby(range(len(path)), path.__getitem__))
    return [
        Emission(token, run[0], run[-1] + 1, max(probs[frame] for frame in run))
        for token, run in runs
        if token != blank_id
    ]
