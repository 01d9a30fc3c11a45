"""CMVN statistics, stored in a superset of WeNet's JSON format, and read from Kaldi's too."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, TypedDict, get_args

import numpy as np
from numpy.typing import NDArray

from stapes.audio.archive import Matrix, read_foreign_archive
from stapes.errors import StapesError
from stapes.io.files import read_json, write_json

VERSION = 1
# A bin that never varied in training, such as one above a telephone's band, must not be
# magnified without bound when it does vary later.
SMALLEST_VARIANCE = 1e-4

Scope = Literal["global", "speaker", "utterance"]


class MomentsJson(TypedDict):
    """WeNet's keys. Despite their names, they hold sums and sums of squares."""

    frame_num: int
    mean_stat: list[float]
    var_stat: list[float]


@dataclass(frozen=True)
class Moments:
    """The first- and second-order statistics of some frames.

    `matrix` is Kaldi's, (2, bins + 1): the sums and the frame count, then the sums of squares and a
    zero.
    """

    matrix: NDArray[np.float64]

    @classmethod
    def of(cls, matrices: Iterable[Matrix], bins: int, utterance_mean: bool = False) -> Self:
        """Accumulate matrices (frames, bins). `utterance_mean` first removes each one's mean."""
        total = np.zeros((2, bins + 1))
        for matrix in filter(len, matrices):
            values = matrix.astype(np.float64)
            if utterance_mean:
                values -= values.mean(0)
            total[0, :-1] += values.sum(0)
            total[1, :-1] += np.square(values).sum(0)
            total[0, -1] += len(values)
        return cls(total)

    @classmethod
    def from_json(cls, content: MomentsJson) -> Self:
        rows = [*content["mean_stat"], content["frame_num"]], [*content["var_stat"], 0]
        return cls(np.array(rows, float))

    def to_json(self) -> MomentsJson:
        sums, squares = self.matrix[:, :-1].tolist()
        return {"frame_num": self.frames, "mean_stat": sums, "var_stat": squares}

    @property
    def bins(self) -> int:
        return int(self.matrix.shape[1] - 1)

    @property
    def frames(self) -> int:
        return round(self.matrix[0, -1])

    @property
    def mean(self) -> NDArray[np.float64]:
        """The mean of each bin, (bins,)."""
        return self.matrix[0, :-1] / max(self.frames, 1)

    @property
    def deviation(self) -> NDArray[np.float64]:
        """The standard deviation of each bin, (bins,), with a floor."""
        variance = self.matrix[1, :-1] / max(self.frames, 1) - self.mean**2
        return np.sqrt(np.maximum(variance, SMALLEST_VARIANCE))


def moments_by_owner(matrices: Iterable[tuple[str, Matrix]], bins: int) -> dict[str, Moments]:
    """Accumulate matrices (frames, bins) by the speaker or utterance that each is paired with."""
    totals: dict[str, NDArray[np.float64]] = {}
    for owner, matrix in matrices:
        totals[owner] = totals.get(owner, 0) + Moments.of([matrix], bins).matrix
    return {owner: Moments(total) for owner, total in totals.items()}


@dataclass(frozen=True)
class CmvnStatistics:
    """What the `cmvn` stage writes: the global statistics, and any for each speaker."""

    overall: Moments
    scope: Scope = "global"
    utterance_mean: bool = False  # each utterance's own mean was removed first
    speakers: Mapping[str, Mapping[str, Moments]] = field(default_factory=dict)  # by split, name

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read Stapes's or WeNet's JSON, Kaldi's global matrix, or Kaldi's archive of speakers."""
        with path.open("rb") as stream:
            is_json = stream.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe \r\n\t").startswith(b"{")
        try:
            loaded = cls._from_json(path) if is_json else cls._from_kaldi(path)
            matrix = loaded.overall.matrix
            is_valid = matrix.ndim == len(matrix) == 2 and np.isfinite(matrix).all()
            if is_valid and matrix[0, -1] > 0 and loaded.scope in get_args(Scope):
                return loaded
        except (KeyError, ValueError, TypeError, AttributeError):
            pass
        raise StapesError(
            f"{path}: holds no CMVN statistics. Name the output of `stapes cmvn`, of WeNet's "
            "compute_cmvn_stats.py or of Kaldi's compute-cmvn-stats."
        )

    @classmethod
    def _from_json(cls, path: Path) -> Self:
        content = read_json(path, VERSION)
        speakers = {
            split: {speaker: Moments.from_json(sums) for speaker, sums in by_speaker.items()}
            for split, by_speaker in content.get("speakers", {}).items()
        }
        overall = MomentsJson(
            frame_num=content["frame_num"],
            mean_stat=content["mean_stat"],
            var_stat=content["var_stat"],
        )
        scope, utterance_mean = content.get("scope", "global"), content.get("utterance_mean", False)
        return cls(Moments.from_json(overall), scope, utterance_mean, speakers)

    @classmethod
    def _from_kaldi(cls, path: Path) -> Self:
        by_name = {key: Moments(m.astype(float)) for key, m in read_foreign_archive(path).items()}
        overall = Moments(np.stack([moments.matrix for moments in by_name.values()]).sum(0))
        if len(by_name) == 1:
            return cls(overall)
        return cls(overall, "speaker", speakers={"train": by_name, "dev": by_name})

    @property
    def digest(self) -> str:
        """The hash of the file that `save` writes when it is given no origin."""
        text = json.dumps(self._to_json(), indent=2, ensure_ascii=False) + "\n"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def save(self, path: Path, origin: Mapping[str, object] | None = None) -> None:
        """Write JSON that WeNet can read too. `origin` records what the statistics came from."""
        write_json(path, self._to_json() | ({"origin": origin} if origin else {}))

    def _to_json(self) -> dict[str, object]:
        content = {
            "version": VERSION,
            "scope": self.scope,
            "utterance_mean": self.utterance_mean,
            **self.overall.to_json(),
        }
        if self.speakers:
            content["speakers"] = {
                split: {name: moments.to_json() for name, moments in by_name.items()}
                for split, by_name in self.speakers.items()
            }
        return content
