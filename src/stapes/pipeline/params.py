"""What the user asked for: params.yaml, overridden by the command line."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stapes.config import build
from stapes.config.assignments import Assignment, read_assignments
from stapes.errors import StapesError, suggest
from stapes.pipeline.cluster import ClusterParams, SlurmSettings

FILE = Path("params.yaml")
CHOICES = ("recipe", "corpus", "out", "name")  # every other key but `slurm` overrides the recipe
AUTO = "auto"  # `name=auto` builds the name from the recipe's name and the overrides
RESERVED_NAMES = ("shared", "runs")


@dataclass(frozen=True)
class Params:
    """The user's request.

    Attributes:
        recipe: A recipe's name, or the path of its file.
        corpus: A corpus's name or path.
        out: The folder under which all results go.
        name: The name of the results folder, or None for the recipe's name.
        overrides: Changes to the recipe's settings.
        slurm: The resources to request on a cluster.
    """

    recipe: str = "rnnt"
    corpus: str = "embedded"
    out: Path = Path("exp")
    name: str | None = None
    overrides: Sequence[Assignment] = ()
    slurm: SlurmSettings = SlurmSettings()  # noqa: RUF009 (it is frozen)


def load_params(extra: Sequence[Assignment] = ()) -> Params:
    """Read params.yaml from the working directory, if it is there, and apply `extra` on top."""
    choices, overrides, cluster = {}, [], []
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
            choices[key[0]] = value
    return Params(
        recipe=choices.get("recipe", Params.recipe),
        corpus=choices.get("corpus", Params.corpus),
        out=Path(os.path.normpath(os.path.expanduser(choices.get("out", Params.out)))),
        name=choices.get("name"),
        overrides=overrides,
        slurm=build(ClusterParams, cluster).slurm,
    )


def _is_plain_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+=-]*", name)) and name not in RESERVED_NAMES
