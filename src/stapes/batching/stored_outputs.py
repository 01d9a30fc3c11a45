"""The outputs of an encoder's frozen layers, stored so that those layers run only once."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.errors import StapesError
from stapes.io.tensor_files import save_weights

VERSION = 1


def write_outputs(file: Path, outputs: Sequence[Tensor]) -> None:
    """Store some utterances' outputs (T, D), in half precision wherever their values fit it."""
    halves = (output.cpu().half() for output in outputs)
    tensors = {
        str(row): half if half.isfinite().all() else outputs[row].cpu().float()
        for row, half in enumerate(halves)
    }
    save_weights(
        file, tensors, {"version": str(VERSION), "checksum": _checksum([*tensors.values()])}
    )


def is_whole(file: Path) -> bool:
    """Whether the file exists, and holds what `write_outputs` wrote."""
    try:
        with safe_open(file, "pt") as stored:
            tensors = [stored.get_tensor(str(row)) for row in range(len(stored.keys()))]
            return stored.metadata() == {"version": str(VERSION), "checksum": _checksum(tensors)}
    except (OSError, SafetensorError):
        return False


def _checksum(tensors: Sequence[Tensor]) -> str:
    checksum = 0
    for tensor in tensors:
        checksum = zlib.crc32(tensor.contiguous().numpy().tobytes(), checksum)
    return f"{checksum:08x}"


class StoredOutputs:
    """A `Source` that reads stored outputs in place of waveforms.

    Args:
        frames: As the waveforms' source has them, so that the batches are the same.
        places: Each utterance's file and its row in that, by the utterance's index.
    """

    def __init__(self, frames: NDArray[np.integer], places: dict[int, tuple[Path, int]]) -> None:
        self.frames, self.places = frames, places

    def read(self, utterance: int, speed: int, seed: int) -> Tensor:
        file, row = self.places[utterance]
        try:
            with safe_open(file, "pt") as stored:
                return stored.get_tensor(str(row)).float()
        except (OSError, SafetensorError):
            raise StapesError(
                f"{file}: was deleted or damaged during training. Run the same command again."
            ) from None

    @staticmethod
    def collate(outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        return pad_sequence(outputs, batch_first=True), torch.tensor(list(map(len, outputs)))
