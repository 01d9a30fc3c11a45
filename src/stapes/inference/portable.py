"""A recogniser as a folder of graphs, in sherpa-onnx's layout, and greedy search through them.

Shapes: B utterances, T frames, J joiner width, V vocabulary size.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.digests import file_digest
from stapes.errors import StapesError
from stapes.export.config import EXPORT_AGAIN, GRAPHS_VERSION, RECORD
from stapes.export.graphs import SUFFIXES, Run, load_graph
from stapes.files import read_json
from stapes.inference.graphs import without_fillers
from stapes.recognition.words import Emission
from stapes.text.spelling import spell, spelling_of_byte

FEWEST_FRAMES = 64  # a traced graph may have assumed more than a few; the lengths hide the padding
RECORD_NEEDS = {
    "format": Literal["onnx", "onnx_int8", "torch_export"],
    "graphs": tuple[Literal["encoder"]]
    | tuple[Literal["encoder"], Literal["decoder"], Literal["joiner"]],
    "context_size": PositiveInt,
    "state_size": NonNegativeInt,
    "max_symbols": PositiveInt,
    "frame_seconds": PositiveFloat,
    "longest_seconds": float | None,
    "features": {"type": str, "sample_rate": int, "bins": int},
    "spellings": list[str],
}
SINCE_VERSION_2 = {"stretch": PositiveFloat, "digests": dict[str, str]}


class PortableRecogniser:
    def __init__(self, folder: Path) -> None:
        record = _read_record(folder / RECORD)
        self.spellings: list[str] = record["spellings"]
        self.stretch = record["stretch"]
        self.frame_seconds = record["frame_seconds"] * self.stretch  # of the model's own frames
        self.longest_seconds, self.max_symbols = record["longest_seconds"], record["max_symbols"]
        self.context, self.state_size = record["context_size"], record["state_size"]
        try:
            features = FeatureSettings.model_validate(record["features"])
        except ValueError:
            raise StapesError(f"{folder / RECORD}: has damaged features. {EXPORT_AGAIN}") from None
        self.features, self.sample_rate = build_front_end(features), features.sample_rate
        self.graphs: dict[str, Run] = {}
        for name in record["graphs"]:
            file = folder / f"{name}{SUFFIXES[record['format']]}"
            if not file.is_file():
                raise StapesError(f"{file}: there is no such file. {EXPORT_AGAIN}")
            if record["digests"] and record["digests"].get(file.name) != file_digest(file):
                raise StapesError(f"{file}: is not the file that was exported. {EXPORT_AGAIN}")
            self.graphs[name] = load_graph(file)

    def spell(self, emissions: Sequence[Emission]) -> str:
        return spell([emission.token for emission in emissions], self.spellings)

    def emissions(self, waveforms: Sequence[Tensor]) -> list[list[Emission]]:
        return self.emissions_of(*self.features(list(waveforms)))

    @torch.no_grad()
    def emissions_of(self, features: Tensor, lengths: Tensor) -> list[list[Emission]]:
        padded = F.pad(features, (0, 0, 0, max(0, FEWEST_FRAMES - features.size(1))))
        hidden, counts = self.graphs["encoder"](padded, lengths.clamp_min(1))
        if self.stretch > 1:
            hidden, counts = without_fillers(hidden, counts)
        counts = counts * (lengths > 0)
        if "joiner" in self.graphs:
            return self._transduce(hidden, counts)
        return [_collapse(own[:count]) for own, count in zip(hidden, counts.tolist(), strict=True)]

    def _transduce(self, encoded: Tensor, counts: Tensor) -> list[list[Emission]]:
        """(B, T, J)."""
        found: list[list[Emission]] = [[] for _ in counts]
        latest = torch.zeros(len(counts), self.context, dtype=torch.long)
        state = [torch.zeros(len(counts), self.state_size)] * bool(self.state_size)
        predicted, *state = self.graphs["decoder"](latest, *state)
        for frame, own in enumerate(encoded.transpose(0, 1).contiguous()[: counts.max()]):
            grew = (frame < counts)[:, None]
            for _ in range(self.max_symbols):
                [logits] = self.graphs["joiner"](own, predicted)
                tokens = logits.argmax(1) * grew[:, 0]
                if not (rows := tokens.nonzero()[:, 0].tolist()):
                    break
                chances, grew = logits.softmax(1).amax(1).tolist(), (tokens != 0)[:, None]
                for row in rows:
                    found[row].append(Emission(int(tokens[row]), frame, frame + 1, chances[row]))
                latest = torch.where(grew, torch.cat([latest[:, 1:], tokens[:, None]], 1), latest)
                pairs = zip(
                    self.graphs["decoder"](latest, *state), (predicted, *state), strict=True
                )
                predicted, *state = (torch.where(grew, new, old) for new, old in pairs)
        return found


def _read_record(path: Path) -> dict[str, Any]:
    """As the latest version has it."""
    record = read_json(path, GRAPHS_VERSION, RECORD_NEEDS, EXPORT_AGAIN)
    if record.get("version", 1) > 1:
        return read_json(path, GRAPHS_VERSION, SINCE_VERSION_2, EXPORT_AGAIN)
    # Version 1 has the tokens of SentencePiece's byte fallback under their names.
    named = {f"<0x{byte:02X}>": spelling_of_byte(byte) for byte in range(256)}
    if named.keys() <= set(record["spellings"]):
        record["spellings"] = [named.get(spelling, spelling) for spelling in record["spellings"]]
    return record | {"stretch": 1, "digests": {}}


def _collapse(log_probs: Tensor) -> list[Emission]:
    """CTC's best path through (T, V)."""
    chances, path = (own.tolist() for own in log_probs.exp().max(1))
    runs = ((token, list(run)) for token, run in groupby(range(len(path)), path.__getitem__))
    return [
        Emission(token, run[0], run[-1] + 1, max(chances[at] for at in run))
        for token, run in runs
        if token
    ]
