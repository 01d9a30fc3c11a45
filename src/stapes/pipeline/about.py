"""What an experiment says of itself: all its settings, its data, and how to run it again."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stapes.assignments import Tree
from stapes.errors import StapesError
from stapes.pipeline.params import Params
from stapes.pipeline.sweeps import spelt
from stapes.text_files import read_text

VERSION = 1


@dataclass(frozen=True)
class About:
    command: str
    data: str  # the folder of manifests, from the folder of results
    settings: Tree
    version: int = VERSION

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            about = cls(**YAML(typ="safe", pure=True).load(read_text(path)))
            if (
                about.version <= VERSION
                and isinstance(about.settings, dict)
                and isinstance(about.data, str)
            ):
                return about
        except (YAMLError, TypeError):
            pass
        raise StapesError(f"{path}: is damaged, or from a later Stapes. Run the experiment again.")


def describe(params: Params, recipe: str, results: Path, data: Path, settings: Tree) -> About:
    config = [f"corpus={params.corpus}", f"out={params.out}"]
    config += [f"name={results.name}"] * bool(params.name)
    values = {".".join(own.key): own.value for own in params.overrides}
    if words := [f"{key}={spelt(value)}" for key, value in sorted(values.items())]:
        config.append("set=" + " ".join(map(_escaped, words)))
    target = f"train_{recipe}" if not recipe.endswith(".yaml") else "all"
    config += [f"recipe={recipe}"] * (target == "all")
    command = shlex.join(["snakemake", "--cores", "all", target, "--config", *config])
    return About(command, os.path.relpath(data, results), settings)


def _escaped(word: str) -> str:
    """`set` is split as a shell would split it."""
    return re.sub(r"""([\s"'\\])""", r"\\\1", word)
