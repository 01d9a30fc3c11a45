"""Global mean and variance statistics, in a superset of WeNet's JSON format."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stapes.audio.archive import Matrix
from stapes.errors import StapesError
from stapes.files import read_json, write_json

VERSION = 1
# A bin that never varied in training, such as one above a telephone's band, must not be
# magnified without bound when it does vary later.
SMALLEST_VARIANCE = 1e-4


@dataclass(frozen=True)
class CmvnStatistics:
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    frames: int
    utterance_mean: bool  # each utterance's own mean was removed first

    @classmethod
    def accumulate(cls, matrices: Iterable[Matrix], bins: int, utterance_mean: bool) -> Self:
        sums, squares, frames = np.zeros(bins), np.zeros(bins), 0
        for matrix in filter(len, matrices):
            values = matrix.astype(np.float64)
            if utterance_mean:
                values -= values.mean(0)
            sums += values.sum(0)
            squares += np.square(values).sum(0)
            frames += len(values)
        return cls(sums, squares, frames, utterance_mean)

    @classmethod
    def load(cls, path: Path) -> Self:
        content = read_json(path, VERSION)
        try:
            sums, squares = (np.array(content[key], float) for key in ("mean_stat", "var_stat"))
            return cls(sums, squares, content["frame_num"], content.get("utterance_mean", False))
        except (KeyError, ValueError, TypeError):
            raise StapesError(
                f"{path}: holds no CMVN statistics. Name the output of `stapes cmvn`."
            ) from None

    def save(self, path: Path) -> None:
        content = {
            "version": VERSION,
            "utterance_mean": self.utterance_mean,
            "frame_num": self.frames,
            "mean_stat": self.sums.tolist(),
            "var_stat": self.squares.tolist(),
        }
        write_json(path, content)

    @property
    def mean(self) -> NDArray[np.float64]:
        return self.sums / self.frames

    @property
    def deviation(self) -> NDArray[np.float64]:
        return np.sqrt(np.maximum(self.squares / self.frames - self.mean**2, SMALLEST_VARIANCE))
