"""The outputs of an encoder's frozen layers, stored so that those layers run only once."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor

from stapes.batching.sources import padded
from stapes.errors import StapesError
from stapes.io.tensor_files import checksum, save_weights

VERSION = 2


def write_outputs(file: Path, outputs: Sequence[Tensor]) -> None:
    """Store some utterances' outputs (T, D), in half precision wherever their values fit it."""
    halves = (output.cpu().half() for output in outputs)
    tensors = {
        str(row): half if half.isfinite().all() else outputs[row].cpu().float()
        for row, half in enumerate(halves)
    }
    save_weights(file, tensors, _metadata(tensors))


def is_whole(file: Path) -> bool:
    """Whether the file exists, and holds what `write_outputs` wrote."""
    try:
        with safe_open(file, "pt") as stored:
            rows = stored.keys()
            return stored.metadata() == _metadata({row: stored.get_tensor(row) for row in rows})
    except (OSError, SafetensorError):
        return False


def _metadata(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    return {"version": str(VERSION), "checksum": checksum(tensors)}


class StoredOutputs:
    """A `Source` that reads stored outputs in place of waveforms.

    Args:
        frames: As the waveforms' source has them, so that the batches are the same.
        places: Each utterance's file and its row in that, by the utterance's index.
    """

    def __init__(self, frames: NDArray[np.integer], places: dict[int, tuple[Path, int]]) -> None:
        self.frames, self.places, self.collate = frames, places, padded

    def read(self, utterance: int, speed: int, seed: int) -> Tensor:
        file, row = self.places[utterance]
        try:
            with safe_open(file, "pt") as stored:
                return stored.get_tensor(str(row)).float()
        except (OSError, SafetensorError):
            raise StapesError(
                f"{file}: was deleted or damaged during training. Run the same command again."
            ) from None
