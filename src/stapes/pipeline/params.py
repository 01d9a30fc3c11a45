"""What the user asked for: params.yaml, overridden by the command line."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stapes.config import build
from stapes.config.assignments import Assignment, Key, Tree, read_assignments
from stapes.corpus.catalog import DOWNLOADS, EMBEDDED
from stapes.errors import StapesError, suggest
from stapes.io.resources import in_project
from stapes.pipeline.cluster import ClusterParams, SlurmSettings

FILE = Path("params.yaml")
# Every key but these, `slurm` and `user` overrides the recipe.
CHOICES = ("recipe", "corpus", "out", "name")
USER = "user"  # the section for the settings of the user's own rules and stages
AUTO = "auto"  # `name=auto` builds the name from the recipe's name and the overrides
RESERVED_NAMES = ("shared", "runs", "tensorboard")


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
        user: The `user` section, which Stapes only passes on.
        workspace: Where a relative `out` starts, if this is a temporary copy of a project, such as
            DVC makes for an experiment. Otherwise None.
    """

    recipe: str = "rnnt"
    corpus: str = "embedded"
    out: Path = Path("exp")
    name: str | None = None
    overrides: Sequence[Assignment] = ()
    slurm: SlurmSettings = SlurmSettings()  # noqa: RUF009 (it is frozen)
    user: Tree = field(default_factory=dict)
    workspace: Path | None = None


def load_params(extra: Sequence[Assignment] = ()) -> Params:
    """Read params.yaml from the project, if it has one, and apply `extra` on top."""
    choices, overrides, cluster, user, file = {}, [], [], Tree(), in_project(FILE)
    for assignment in [*(read_assignments(file) if file.exists() else []), *extra]:
        key, value, place = assignment.key, assignment.as_typed, assignment.place
        if key[0] == "slurm":
            cluster.append(assignment)
        elif key[0] == USER:
            _put(user, key, assignment.value)
        elif key[0] not in CHOICES:
            if len(key) == 1 and (advice := suggest(key[0], CHOICES)).startswith("Did"):
                raise StapesError(f"{place}: unknown setting '{key[0]}'. {advice}")
            overrides.append(assignment)
        elif len(key) > 1 or not isinstance(value, str) or not value:
            raise StapesError(f"{place}: give {key[0]} a name or a path, in quotes if need be.")
        elif key[0] == "name" and not _is_plain_name(value):
            raise StapesError(
                f"{place}: name cannot be '{value}'. Use letters, digits and . _ + = -, and "
                f"none of {', '.join(RESERVED_NAMES)}."
            )
        else:
            choices[key[0]] = value
    return Params(
        recipe=choices.get("recipe", Params.recipe),
        corpus=_found_in_project(choices.get("corpus", Params.corpus)),
        out=Path(os.path.normpath(os.path.expanduser(choices.get("out", Params.out)))),
        name=choices.get("name"),
        overrides=overrides,
        slurm=build(ClusterParams, cluster).slurm,
        user=section if isinstance(section := user.get(USER), dict) else {},
    )


def _found_in_project(corpus: str) -> str:
    """The corpus as it was given, unless only the project's folder has that relative path."""
    is_path = corpus not in (*EMBEDDED, *DOWNLOADS)
    return str(found) if is_path and (found := in_project(corpus)) != Path(corpus) else corpus


def _put(tree: Tree, key: Key, value: object) -> None:
    """Set a value in nested dictionaries, which are made as they are needed."""
    for name in key[:-1]:
        if not isinstance(inner := tree.get(name), dict):
            inner = tree[name] = {}
        tree = inner
    tree[key[-1]] = value


def _is_plain_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+=-]*", name)) and name not in RESERVED_NAMES
