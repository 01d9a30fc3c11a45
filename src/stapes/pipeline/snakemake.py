"""What the Snakemake rules ask of the graph."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stapes.config import Assignment, parse_overrides
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError, suggest
from stapes.files import write_if_changed
from stapes.pipeline.dvc import adopt_pulled_run
from stapes.pipeline.graph import STAGES, Experiment
from stapes.pipeline.params import CHOICES, load_params
from stapes.pipeline.recipe import recipe_names


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Snakemake would wrap any exception in a traceback, so leave before it sees one."""
    try:
        yield
    except (StapesError, OSError) as error:
        print(f"stapes: error: {error}", file=sys.stderr, flush=True)
        os._exit(1)


class Pipeline:
    """A rule's one wildcard, `key`, names a shared folder's settings or a folder of results."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        with _plain_errors():
            self.params = load_params(_assignments(config))
            self.recipes = recipe_names()
            self.root = self.params.out / find_source(self.params.corpus).name
            if re.search("[{}]", str(self.root)):
                raise StapesError(
                    f"{self.root}: Snakemake cannot write to a path with braces. Rename it."
                )
        self.asked_recipe = config.get("recipe")
        self.requested: dict[str, Experiment] = {}

    def target(self, recipe: str) -> Callable[[Any], list[str]]:
        """A target's inputs. A recipe is read only when asked for: `set` may suit no other."""

        def inputs(_: Any) -> list[str]:
            with _plain_errors():
                experiment = self.requested.get(recipe) or self._request(recipe)
            return [str(path) for stage in STAGES for path in experiment.markers(stage)]

        return inputs

    def inputs(self, stage: str) -> Callable[[Any], dict[str, Any]]:
        def inputs(wildcards: Any) -> dict[str, Any]:
            experiment = self._owner(stage, wildcards.key)
            needs = [str(path) for need in STAGES[stage].needs for path in experiment.markers(need)]
            return {"settings": str(experiment.settings_file(stage)), "needs": needs}

        return inputs

    def receipt(self, stage: str) -> str:
        return str(self._pattern(stage) / "settings" / f"{stage}.yaml")

    def outputs(self, stage: str) -> list[str]:
        return [str(self._pattern(stage) / name) for name in STAGES[stage].markers]

    def log(self, stage: str) -> str:
        return str(self._pattern(stage) / "logs" / f"{stage}.log")

    def command(self, stage: str) -> Callable[[Any], list[str]]:
        stapes = [sys.executable, "-m", "stapes"]
        return lambda wildcards: stapes + self._owner(stage, wildcards.key).arguments(stage)

    def lock(self) -> None:
        """Two runs with different settings must not mix their outputs in one results folder."""
        with _plain_errors():
            self.locks = [experiment.lock() for experiment in self.requested.values()]

    def summary(self) -> str:
        finished = [e for e in self.requested.values() if e.markers("report")[0].exists()]
        return "\n\n".join(experiment.summary() for experiment in finished)

    def _pattern(self, stage: str) -> Path:
        return self.root / (f"shared/{stage}-{{key}}" if STAGES[stage].shared else "{key}")

    def _request(self, recipe: str) -> Experiment:
        if self.asked_recipe not in (None, recipe):
            raise StapesError(f"--config: recipe={self.asked_recipe} contradicts train_{recipe}.")
        experiment = Experiment(self.params, recipe)
        if any(other.results == experiment.results for other in self.requested.values()):
            raise StapesError(
                f"two recipes cannot both be named {self.params.name}. Run one at a time."
            )
        experiment.write_settings()
        for stage in STAGES:
            if not experiment.is_current(stage):
                experiment.settings_file(stage).touch()  # now newer than the stage's outputs
        adopt_pulled_run(experiment)
        write_if_changed(experiment.results / "settings" / "recipe", recipe)
        self.requested[recipe] = experiment
        return experiment

    def _owner(self, stage: str, key: str) -> Experiment:
        """The experiment that a job belongs to.

        A job on a cluster reads the Snakefile anew and is asked for no target, so it has to look.
        """
        folder = Path(str(self._pattern(stage)).replace("{key}", key))
        for experiment in self.requested.values():
            if experiment.folder(stage) == folder:
                return experiment
        noted = folder / "settings" / "recipe"
        for recipe in [noted.read_text()] if noted.exists() else self.recipes:
            with suppress(StapesError):
                experiment = Experiment(self.params, recipe)
                if experiment.folder(stage) == folder:
                    return experiment
        with _plain_errors():
            raise StapesError(
                f"{folder}: no recipe makes this. Ask for a target such as train_rnnt."
            )


def _assignments(config: Mapping[str, Any]) -> list[Assignment]:
    assignments = []
    for key, value in config.items():
        if key == "set":
            assignments += parse_overrides([str(value or "")], "--config set")
        elif key in CHOICES:
            assignments.append(Assignment((key,), value, "--config"))
        else:
            raise StapesError(
                f"--config: unknown key '{key}'. {suggest(key, [*CHOICES, 'set'])} "
                'A recipe\'s settings go in set="train.max_epochs=3".'
            )
    return assignments
