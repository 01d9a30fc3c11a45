"""What the user asked for: params.yaml, then the command line."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stapes.assignments import Assignment, read_assignments
from stapes.config import build
from stapes.errors import StapesError, suggest
from stapes.pipeline.cluster import ClusterParams, SlurmSettings

FILE = Path("params.yaml")
CHOICES = ("recipe", "corpus", "out", "name")  # every other key but `slurm` overrides the recipe
AUTO = "auto"  # as a name: made from the recipe's and the overrides
RESERVED_NAMES = ("shared", "runs")


@dataclass(frozen=True)
class Params:
    recipe: str = "rnnt"
    corpus: str = "embedded"
    out: Path = Path("exp")
    name: str | None = None
    overrides: Sequence[Assignment] = ()
    slurm: SlurmSettings = SlurmSettings()  # noqa: RUF009 (it is frozen)


def load_params(extra: Sequence[Assignment] = ()) -> Params:
    chosen, overrides, cluster = {}, [], []
    for assignment in [*(read_assignments(FILE) if FILE.exists() else []), *extra]:
        key, value, place = assignment.key, assignment.as_typed, assignment.place
        if key[0] == "slurm":
            cluster.append(assignment)
        elif key[0] not in CHOICES:
            if len(key) == 1 and (advice := suggest(key[0], CHOICES)).startswith("Did"):
                raise StapesError(f"{place}: unknown setting '{key[0]}'. {advice}")
            overrides.append(assignment)
        elif len(key) > 1 or not isinstance(value, str) or not value:
            raise StapesError(f"{place}: give {key[0]} a name or a path, in quotes if need be.")
        elif key[0] == "name" and not _is_plain_name(value):
            raise StapesError(
                f"{place}: name cannot be '{value}'. Use letters, digits and . _ + = -, and "
                f"neither {' nor '.join(RESERVED_NAMES)}."
            )
        else:
            chosen[key[0]] = value
    return Params(
        recipe=chosen.get("recipe", Params.recipe),
        corpus=chosen.get("corpus", Params.corpus),
        out=Path(os.path.normpath(os.path.expanduser(chosen.get("out", Params.out)))),
        name=chosen.get("name"),
        overrides=overrides,
        slurm=build(ClusterParams, cluster).slurm,
    )


def _is_plain_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+=-]*", name)) and name not in RESERVED_NAMES
