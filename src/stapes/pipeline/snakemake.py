"""The glue between Snakemake's rules and the graph."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Protocol, TypedDict

from stapes.config.assignments import Assignment, parse_overrides
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError, suggest
from stapes.io.files import write_if_changed
from stapes.io.shards import shard_file
from stapes.pipeline.dvc import adopt_pulled_run
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.graph import STAGES
from stapes.pipeline.params import CHOICES, load_params
from stapes.pipeline.sweeps import SET, parse_sweep, variants
from stapes.recipe import recipe_names


class Wildcards(Protocol):
    """A job's wildcards, as Snakemake passes them. A shard's job also has `shard`."""

    @property
    def key(self) -> str:
        """The name of a results folder, or the digest in the name of a shared stage's folder."""


class RuleInputs(TypedDict):
    """The named input files of a job."""

    settings: str
    needs: list[str]


# A resource's value, or a function that Snakemake calls to get it for each job.
Resource = int | str | Callable[[Wildcards], str]


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Print a user's error and exit at once, because Snakemake would wrap it in a traceback."""
    try:
        yield
    except (StapesError, OSError) as error:
        print(f"stapes: error: {error}", file=sys.stderr, flush=True)
        os._exit(1)


class Pipeline:
    """Gives each rule in the Snakefile its inputs, outputs, command and resources.

    Paths are patterns with the wildcard `{key}`, which stands for the name of a results folder, or
    for the digest of a shared stage's settings.

    Args:
        config: Snakemake's `config`, as given with `--config`.
        cores: The number of cores that Snakemake may use on this machine.
        cluster: Whether this Snakemake submits jobs to SLURM, or runs inside such a job.
    """

    def __init__(self, config: Mapping[str, object], cores: int = 1, cluster: bool = False) -> None:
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
        self.config_recipe = self.params.recipe if "recipe" in config else None
        self.requested: dict[str, list[Experiment]] = {}  # by recipe, one for each variant
        # The requested experiments and those whose models they use, by results folder.
        self.involved: dict[Path, Experiment] = {}

    def target(self, recipe: str) -> Callable[[object], list[str]]:
        """The input function of the target `train_<recipe>`.

        A recipe is read only when its target is requested, since `set` may be invalid for others.
        """

        def inputs(_: object) -> list[str]:
            with _plain_errors():
                requested = self.requested.get(recipe) or self._request(recipe)
            others = [other for experiment in requested for other in experiment.others.values()]
            jobs = [(experiment, stage) for experiment in requested for stage in experiment.stages]
            jobs += [(other, stage) for other in others for stage in other.when_named]
            return [str(path) for owner, stage in jobs for path in owner.markers(stage)]

        return inputs

    def inputs(self, stage: str) -> Callable[[Wildcards], RuleInputs]:
        """The input function of a stage's rule: its settings file, and earlier stages' outputs."""

        def inputs(wildcards: Wildcards) -> RuleInputs:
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
        """The pattern of the file that one shard of a stage writes."""
        folder = self._pattern(stage) / ("features" if stage == "features" else "")
        return str(shard_file(folder, "{shard}", self.params.slurm.shards(stage)))

    def receipt(self, stage: str) -> str:
        """The pattern of a stage's receipt: a copy of the settings that made its outputs."""
        return str(self._pattern(stage) / "settings" / f"{stage}.yaml")

    def outputs(self, stage: str) -> list[str]:
        """The patterns of the output files that Snakemake watches for a stage."""
        return [str(self._pattern(stage) / name) for name in STAGES[stage].markers]

    def log(self, stage: str, sharded: bool = False) -> str:
        """The pattern of a stage's log file, or with `sharded`, of one shard's."""
        name = f"{stage}-{{shard}}" if sharded else stage
        return str(self._pattern(stage) / "logs" / f"{name}.log")

    def command(self, stage: str) -> Callable[[Wildcards], list[str]]:
        """A function that gives the command line for each job of a stage."""

        def command(wildcards: Wildcards) -> list[str]:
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
                srun.append("--wait=60")  # if one node exits, NCCL would leave the others hanging
            return [*srun, sys.executable, "-m", "stapes", *arguments]

        return command

    def threads(self, stage: str) -> int:
        """The number of cores for each job of a stage."""
        if self.cluster:
            return int(getattr(self.params.slurm, stage).cpus)
        return self.cores if stage in ("prepare", "features", "train", "decode") else 1

    def resources(self, stage: str, sharded: bool = False) -> dict[str, Resource]:
        """The SLURM resources for a stage, or with `sharded` for one shard; empty off a cluster."""
        if not self.cluster:
            return {}
        slurm = self.params.slurm
        gathers = slurm.shards(stage) > 1 and not sharded
        resources = dict[str, Resource](slurm.resources(stage, gathers))
        if stage == "train":
            extra = resources.get("slurm_extra", "")

            def options(wildcards: Wildcards) -> str:
                margin = self._owner(stage, wildcards.key).recipe.train.job.margin_seconds
                return f"--ntasks-per-node=1 --signal=USR1@{margin} {extra}".strip()

            resources["slurm_extra"] = options
        return resources

    @property
    def resubmissions(self) -> int:
        """How many times Snakemake retries the training job."""
        return self.params.slurm.train.resubmissions if self.cluster else 0

    def lock(self) -> None:
        """Lock the results folders, so that two runs cannot mix their outputs in one of them."""
        with _plain_errors():
            targets = {experiment.results for experiment in self._all_requested}
            self.locks = [
                experiment.lock()
                for results, experiment in self.involved.items()
                if results in targets or any(map(experiment.is_stale, experiment.when_named))
            ]

    def summary(self) -> str:
        """The text to print at the end: each finished experiment's scores and paths."""
        finished = [
            experiment
            for experiment in self._all_requested
            if experiment.markers("report")[0].exists()
        ]
        parts = [experiment.summary() for experiment in finished]
        if len(finished) > 1:
            folders = [str(experiment.results) for experiment in finished]
            parts.append("Next: " + shlex.join(["stapes", "compare", *folders]))
        return "\n\n".join(parts)

    @property
    def _all_requested(self) -> list[Experiment]:
        return list(chain(*self.requested.values()))

    def _gathers(self, stage: str, wildcards: Wildcards) -> bool:
        """Whether this job merges the outputs of a sharded stage."""
        return self.params.slurm.shards(stage) > 1 and not hasattr(wildcards, "shard")

    def _pattern(self, stage: str) -> Path:
        return self.root / (f"shared/{stage}-{{key}}" if STAGES[stage].shared else "{key}")

    def _request(self, recipe: str) -> list[Experiment]:
        if self.config_recipe not in (None, recipe):
            raise StapesError(f"--config: recipe={self.config_recipe} contradicts train_{recipe}.")
        experiments = self._variants(recipe)
        for experiment in experiments:
            if any(other.results == experiment.results for other in self._all_requested):
                raise StapesError(
                    f"two recipes cannot both be named {self.params.name}. Run one at a time."
                )
            self._involve(experiment)
            adopt_pulled_run(experiment)
        self.requested[recipe] = experiments
        return experiments

    def _variants(self, recipe: str) -> list[Experiment]:
        return [Experiment(params, recipe) for params in variants(self.params, recipe, self.sweep)]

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
                experiment.settings_file(stage).touch()  # newer than the outputs, so it reruns
        write_if_changed(experiment.results / "settings" / "recipe", experiment.lineage[0])
        for other in experiment.others.values():
            self._involve(other)

    def _owner(self, stage: str, key: str) -> Experiment:
        """The experiment that a job belongs to.

        A job on a cluster reads the Snakefile again and requests no target. No experiment is known
        then, so this searches the recipes for one.
        """
        folder = Path(str(self._pattern(stage)).replace("{key}", key))
        recipe_file = folder / "settings" / "recipe"
        recipes = [recipe_file.read_text()] if recipe_file.exists() else self.recipes
        for experiment in chain(self.involved.values(), self._experiments(recipes)):
            if stage in experiment.stages and experiment.folder(stage) == folder:
                return experiment
        with _plain_errors():
            raise StapesError(
                f"{folder}: no recipe makes this. Ask for a target such as train_rnnt."
            )

    def _experiments(self, recipes: Iterable[str]) -> Iterator[Experiment]:
        """The experiments of each recipe that accepts the overrides, and those that they use."""
        for recipe in recipes:
            with suppress(StapesError):
                experiments = self._variants(recipe)
                for experiment in experiments:  # the list grows, so this reaches every depth
                    experiments += experiment.others.values()
                yield from experiments


def _assignments(config: Mapping[str, object]) -> list[Assignment]:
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
    """The value as the user typed it. Snakemake turns `name=007` into 7, so read `sys.argv`."""
    if isinstance(value, int | float):
        words = (word.removeprefix("--config=") for word in reversed(sys.argv))
        for word in words:
            if word.startswith(f"{key}="):
                return word.removeprefix(f"{key}=").strip("'\"")
    return value
