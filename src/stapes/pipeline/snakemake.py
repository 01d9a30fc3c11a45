"""What the Snakemake rules ask of the graph."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from stapes.assignments import Assignment, parse_overrides
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError, suggest
from stapes.files import write_if_changed
from stapes.pipeline.dvc import adopt_pulled_run
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.graph import STAGES
from stapes.pipeline.params import CHOICES, load_params
from stapes.pipeline.recipe import recipe_names
from stapes.pipeline.shards import shard_file
from stapes.pipeline.sweeps import SET, parse_sweep, variants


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

    def __init__(self, config: Mapping[str, Any], cores: int = 1, cluster: bool = False) -> None:
        """`cluster`: this Snakemake submits the jobs, or runs inside one."""
        self.cores, self.cluster = cores, cluster
        with _plain_errors():
            self.params = load_params(_assignments(config))
            self.sweep = parse_sweep(str(config.get("sweep") or ""))
            self.recipes = recipe_names()
            self.root = self.params.out / find_source(self.params.corpus).name
            if re.search("[{}]", str(self.root)):
                raise StapesError(
                    f"{self.root}: Snakemake cannot write to a path with braces. Rename it."
                )
            if cluster and re.search("[$`]", str(self.root)):
                raise StapesError(
                    f"{self.root}: Snakemake would let a job's shell expand this path. Rename it, "
                    "or link to it, without $ or `."
                )
        self.asked_recipe = self.params.recipe if "recipe" in config else None
        self.requested: dict[str, list[Experiment]] = {}  # by recipe, one for each variant
        self.involved: dict[Path, Experiment] = {}  # those too that they name, by their results

    def target(self, recipe: str) -> Callable[[Any], list[str]]:
        """A target's inputs. A recipe is read only when asked for: `set` may suit no other."""

        def inputs(_: Any) -> list[str]:
            with _plain_errors():
                asked = self.requested.get(recipe) or self._request(recipe)
            wanted = [(own, stage) for own in asked for stage in own.stages]
            wanted += [(o, s) for own in asked for o in own.others.values() for s in o.when_named]
            return [str(path) for owner, stage in wanted for path in owner.markers(stage)]

        return inputs

    def inputs(self, stage: str) -> Callable[[Any], dict[str, Any]]:
        def inputs(wildcards: Any) -> dict[str, Any]:
            experiment = self._owner(stage, wildcards.key)
            earlier = [(experiment, need) for need in experiment.stages[stage].needs]
            earlier += [(other, "average") for other in experiment.others_for(stage)]
            needs = [str(path) for owner, need in earlier for path in owner.markers(need)]
            if self._gathers(stage, wildcards):
                shards = range(1, self.params.slurm.shards(stage) + 1)
                file = self.shard_output(stage).replace("{key}", wildcards.key)
                needs += [file.replace("{shard}", str(shard)) for shard in shards]
            return {"settings": str(experiment.settings_file(stage)), "needs": needs}

        return inputs

    def shard_output(self, stage: str) -> str:
        folder = self._pattern(stage) / ("features" if stage == "features" else "")
        return str(shard_file(folder, "{shard}", self.params.slurm.shards(stage)))

    def receipt(self, stage: str) -> str:
        return str(self._pattern(stage) / "settings" / f"{stage}.yaml")

    def outputs(self, stage: str) -> list[str]:
        return [str(self._pattern(stage) / name) for name in STAGES[stage].markers]

    def log(self, stage: str, sharded: bool = False) -> str:
        return str(self._pattern(stage) / "logs" / f"{stage}{'-{shard}' * sharded}.log")

    def command(self, stage: str) -> Callable[[Any], list[str]]:
        def command(wildcards: Any) -> list[str]:
            arguments = self._owner(stage, wildcards.key).arguments(stage)
            shards, srun = self.params.slurm.shards(stage), []
            if shard := getattr(wildcards, "shard", None):
                log = self.log(stage, sharded=True).format(key=wildcards.key, shard=shard)
                arguments += [f"--shard={shard}/{shards}", f"--log={log}"]
            elif shards > 1:
                arguments.append(f"--gather={shards}")
            if self.cluster and stage == "train":
                nodes, cpus = self.params.slurm.train.nodes, self.params.slurm.train.cpus
                srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", f"--cpus-per-task={cpus}"]
                srun.append("--wait=60")  # once a node has ended, NCCL would hold the others
            return [*srun, sys.executable, "-m", "stapes", *arguments]

        return command

    def threads(self, stage: str) -> int:
        if self.cluster:
            return int(getattr(self.params.slurm, stage).cpus)
        return self.cores if stage in ("prepare", "features", "train", "decode") else 1

    def resources(self, stage: str, sharded: bool = False) -> dict[str, Any]:
        if not self.cluster:
            return {}
        slurm = self.params.slurm
        resources = slurm.resources(stage, gathers=slurm.shards(stage) > 1 and not sharded)
        if stage == "train":
            extra = resources.get("slurm_extra", "")

            def options(wildcards: Any) -> str:
                margin = self._owner(stage, wildcards.key).recipe.train.job.margin_seconds
                return f"--ntasks-per-node=1 --signal=USR1@{margin} {extra}".strip()

            resources["slurm_extra"] = options
        return resources

    @property
    def resubmissions(self) -> int:
        return self.params.slurm.train.resubmissions if self.cluster else 0

    def lock(self) -> None:
        """Two runs with different settings must not mix their outputs in one results folder."""
        with _plain_errors():
            asked = {experiment.results for experiment in self._asked}
            self.locks = [
                experiment.lock()
                for results, experiment in self.involved.items()
                if results in asked or any(map(experiment.is_stale, experiment.when_named))
            ]

    def summary(self) -> str:
        finished = [e for e in self._asked if e.markers("report")[0].exists()]
        parts = [experiment.summary() for experiment in finished]
        if len(finished) > 1:
            parts.append(
                "Next: " + shlex.join(["stapes", "compare", *(str(e.results) for e in finished)])
            )
        return "\n\n".join(parts)

    @property
    def _asked(self) -> list[Experiment]:
        return list(chain(*self.requested.values()))

    def _gathers(self, stage: str, wildcards: Any) -> bool:
        return self.params.slurm.shards(stage) > 1 and not hasattr(wildcards, "shard")

    def _pattern(self, stage: str) -> Path:
        return self.root / (f"shared/{stage}-{{key}}" if STAGES[stage].shared else "{key}")

    def _request(self, recipe: str) -> list[Experiment]:
        if self.asked_recipe not in (None, recipe):
            raise StapesError(f"--config: recipe={self.asked_recipe} contradicts train_{recipe}.")
        asked = self._variants(recipe)
        for experiment in asked:
            if any(other.results == experiment.results for other in self._asked):
                raise StapesError(
                    f"two recipes cannot both be named {self.params.name}. Run one at a time."
                )
            self._involve(experiment)
            adopt_pulled_run(experiment)
        self.requested[recipe] = asked
        return asked

    def _variants(self, recipe: str) -> list[Experiment]:
        return [Experiment(own, recipe) for own in variants(self.params, recipe, self.sweep)]

    def _involve(self, experiment: Experiment) -> None:
        known = self.involved.setdefault(experiment.results, experiment)
        if known.recipe != experiment.recipe:
            raise StapesError(
                f"{experiment.results}: is wanted with two sets of settings, as a target and by "
                "the recipe that names it. Run one at a time, or put the settings in the recipes."
            )
        experiment.write_settings()
        for stage in experiment.stages:
            if not experiment.is_current(stage):
                experiment.settings_file(stage).touch()  # now newer than the stage's outputs
        write_if_changed(experiment.results / "settings" / "recipe", experiment.lineage[0])
        for other in experiment.others.values():
            self._involve(other)

    def _owner(self, stage: str, key: str) -> Experiment:
        """The experiment that a job belongs to.

        A job on a cluster reads the Snakefile anew and is asked for no target, so it has to look.
        """
        folder = Path(str(self._pattern(stage)).replace("{key}", key))
        noted = folder / "settings" / "recipe"
        recipes = [noted.read_text()] if noted.exists() else self.recipes
        for experiment in chain(self.involved.values(), self._experiments(recipes)):
            if stage in experiment.stages and experiment.folder(stage) == folder:
                return experiment
        with _plain_errors():
            raise StapesError(
                f"{folder}: no recipe makes this. Ask for a target such as train_rnnt."
            )

    def _experiments(self, recipes: Iterable[str]) -> Iterator[Experiment]:
        """Those that the settings suit, and all that they name."""
        for recipe in recipes:
            with suppress(StapesError):
                found = self._variants(recipe)
                for experiment in found:
                    found += experiment.others.values()
                yield from found


def _assignments(config: Mapping[str, Any]) -> list[Assignment]:
    assignments = []
    for key, value in config.items():
        if key == "set":
            assignments += parse_overrides([str(value or "")], SET)
        elif key in CHOICES:
            assignments.append(Assignment((key,), _as_typed(key, value), "--config"))
        elif key != "sweep":
            raise StapesError(
                f"--config: unknown key '{key}'. {suggest(key, [*CHOICES, 'set', 'sweep'])} "
                'A recipe\'s settings go in set="train.max_epochs=3".'
            )
    return assignments


def _as_typed(key: str, value: object) -> object:
    """Snakemake hands over `name=007` as the number 7, so its command line is read again."""
    if isinstance(value, int | float):
        words = (word.removeprefix("--config=") for word in reversed(sys.argv))
        for word in words:
            if word.startswith(f"{key}="):
                return word.removeprefix(f"{key}=").strip("'\"")
    return value
