"""Describing an experiment for its report, with the command that runs it again."""

import re
import shlex
from pathlib import Path

from stapes.config.assignments import Tree, spelt
from stapes.pipeline.params import Params
from stapes.report.about import About


def describe(params: Params, recipe: str, results: Path, settings: Tree) -> About:
    """Describe an experiment for its report.

    Args:
        params: What the user asked for.
        recipe: The recipe's name, or the path of its file.
        results: The experiment's results folder.
        settings: Its resolved recipe.
    """
    config = [f"corpus={params.corpus}", f"out={params.out}"]
    if params.name:
        config.append(f"name={results.name}")
    values = {".".join(override.key): override.value for override in params.overrides}
    if words := [f"{key}={spelt(value)}" for key, value in sorted(values.items())]:
        config.append("set=" + " ".join(map(_escaped, words)))
    target = f"train_{recipe}"
    if recipe.endswith(".yaml"):  # a recipe file has no target of its own
        target = "all"
        config.append(f"recipe={recipe}")
    command = shlex.join(["snakemake", "--cores", "all", target, "--config", *config])
    return About(command, settings, name=results.name, corpus=results.parent.name)


def _escaped(word: str) -> str:
    """Escape spaces, quotes and backslashes, because `set` is split as a shell would split it."""
    return re.sub(r"""([\s"'\\])""", r"\\\1", word)
