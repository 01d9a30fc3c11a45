"""A recogniser as a folder of graphs, in sherpa-onnx's layout, and greedy search through them.

Shapes: B utterances, T frames, J joiner width, V vocabulary size.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.errors import StapesError
from stapes.export.config import RECORD, VERSION
from stapes.export.graphs import SUFFIXES, load_graph
from stapes.files import read_json
from stapes.recognition.words import Emission
from stapes.text.spelling import spell

FEWEST_FRAMES = 64  # a traced graph may have assumed more than a few; the lengths hide the padding


class PortableRecogniser:
    def __init__(self, folder: Path) -> None:
        record = read_json(folder / RECORD, VERSION)
        try:
            features = FeatureSettings.model_validate(record["features"])
            self.spellings: list[str] = record["spellings"]
            self.frame_seconds, self.longest_seconds = (
                record["frame_seconds"],
                record["longest_seconds"],
            )
            self.context, self.state_size = record["context_size"], record["state_size"]
            self.max_symbols = record["max_symbols"]
            files = {
                name: folder / f"{name}{SUFFIXES[record['format']]}" for name in record["graphs"]
            }
        except (KeyError, ValueError, TypeError):
            raise StapesError(f"{folder / RECORD}: is not whole. Export the model again.") from None
        self.features, self.sample_rate = build_front_end(features), features.sample_rate
        self.graphs: Mapping[str, Any] = {name: load_graph(file) for name, file in files.items()}

    def spell(self, emissions: Sequence[Emission]) -> str:
        return spell([emission.token for emission in emissions], self.spellings)

    def emissions(self, waveforms: Sequence[Tensor]) -> list[list[Emission]]:
        return self.emissions_of(*self.features(list(waveforms)))

    @torch.no_grad()
    def emissions_of(self, features: Tensor, lengths: Tensor) -> list[list[Emission]]:
        padded = F.pad(features, (0, 0, 0, max(0, FEWEST_FRAMES - features.size(1))))
        hidden, counts = self.graphs["encoder"](padded, lengths.clamp_min(1))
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


def _collapse(log_probs: Tensor) -> list[Emission]:
    """CTC's best path through (T, V)."""
    chances, path = (own.tolist() for own in log_probs.exp().max(1))
    runs = ((token, list(run)) for token, run in groupby(range(len(path)), path.__getitem__))
    return [
        Emission(token, run[0], run[-1] + 1, max(chances[at] for at in run))
        for token, run in runs
        if token
    ]
