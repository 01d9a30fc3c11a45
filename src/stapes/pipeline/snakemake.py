"""The glue between Snakemake's rules and the graph."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from stapes.corpus.catalog import find_source
from stapes.errors import StapesError, suggest
from stapes.io.records import record_file
from stapes.io.resources import PROJECT_VARIABLE
from stapes.pipeline.dvc import adopt_pulled_run
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.freshness import NEVER_RAN
from stapes.pipeline.graph import CURATING, MAKERS, READ_CORPUS, STAGES, UPGRADE, WORKFLOW_VERSION
from stapes.pipeline.job import Job
from stapes.pipeline.params import USER, load_params
from stapes.pipeline.planning import AFTER_ANOTHER, Planner
from stapes.pipeline.resubmission import resubmit_only_interrupted
from stapes.pipeline.results import keep_from_git, lock_results, refuse_other_corpus, summary
from stapes.pipeline.snakemake_config import read_config
from stapes.pipeline.sweeps import parse_sweep
from stapes.pipeline.terminal import SETTINGS_RULE, Terminal
from stapes.recipe import recipe_from, recipe_names

if TYPE_CHECKING:
    from snakemake.workflow import Workflow


class Wildcards(Protocol):
    """A job's wildcards, as Snakemake passes them."""

    def get(self, name: str, /) -> str | None:
        """A wildcard's value, or None if the rule has no such wildcard."""


# A resource's value, or a function that Snakemake calls to get it for each job.
Resource = int | str | Callable[[Wildcards], str]
Files = Callable[[Wildcards], list[str]]  # an input function


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Print a user's error and exit at once, because Snakemake would wrap it in a traceback."""
    try:
        yield
    except (StapesError, OSError) as error:
        print(f"stapes: error: {StapesError.of(error)}", file=sys.stderr, flush=True)
        os._exit(1)


class Pipeline:
    """Tells the rules in the Snakefile their inputs, paths and resources.

    Snakemake goes by file times and by its own metadata, neither of which sees the corpus, the
    code, or what DVC wrote. So the input functions also force each job whose record is out of date.

    Args:
        workflow: Snakemake's `workflow`.
        version: The version of the Snakefile and its rules.

    Attributes:
        results: The pattern of a results folder, with the wildcard `{experiment}` for its name.
        shared: The folder of the shared stages' folders, each named `STAGE-{key}`.
        recipes: The names of the recipes.
    """

    def __init__(self, workflow: Workflow, version: int = 1, **_: object) -> None:
        with _plain_errors():
            if version != WORKFLOW_VERSION:
                remedy = UPGRADE if version < WORKFLOW_VERSION else "Upgrade Stapes."
                raise StapesError(f"this Snakefile is for another version of Stapes. {remedy}")
            _prepare_environment(Path(workflow.basedir))
            given = workflow.config_settings.config
            config = read_config(workflow.config_settings.configfiles, given)
            self.params = load_params(config.assignments)
            sweep = parse_sweep(shlex.join(config.sweep.values()))
            self.root = self.params.out / find_source(self.params.corpus, must_exist=False).name
            limits = workflow.resource_settings
            self.is_cluster = workflow.remote_exec or "slurm_profile" in limits.resources
            _check_path(self.root, self.is_cluster)
        Terminal(workflow, self.is_cluster).install()
        workflow.config[USER] = self.params.user
        self.workflow, self.cores = workflow, limits.cores or 1
        self.results, self.shared = f"{self.root}/{{experiment}}", f"{self.root}/shared"
        self.recipes = recipe_names()
        self.given_recipe = self.params.recipe if "recipe" in given else None
        keeps_recipe = not self.given_recipe and ("name" in given or not self.params.name)
        may_write = not workflow.output_settings.dryrun
        self.planner = Planner(self.params, sweep, keeps_recipe, may_write)
        self._jobs: dict[tuple[str, Path], Job | None] = {}

    def target(self, recipe: str) -> Files:
        """The input function of the target `train_<recipe>`: the record of every stage."""

        def records(_: Wildcards) -> list[str]:
            with _plain_errors():
                if self.given_recipe not in (None, recipe):
                    raise StapesError(
                        f"--config: recipe={self.given_recipe} contradicts train_{recipe}."
                    )
                requested = self.planner.request(recipe)
            others = [other for experiment in requested for other in experiment.others.values()]
            jobs = [job for experiment in requested for job in experiment.jobs.values()]
            jobs += [other.jobs[stage] for other in others for stage in other.when_named]
            return [str(job.record_file) for job in jobs]

        return records

    def output(self, path: str, recipe: str | None = None) -> Files:
        """An input function for a rule of your own, which finds any stage's output.

        Args:
            path: A file or a folder as the stage names it, such as `data/train.jsonl` or `model`.
            recipe: The recipe whose output it is. By default that of the rule's `{experiment}`
                wildcard, or else the one in params.yaml. A sweep has a file for each variant.
        """
        with _plain_errors():
            if not (stage := MAKERS.get(top := Path(path).parts[0])):
                raise StapesError(f"no stage writes '{top}'. {suggest(top, MAKERS)}")

        def files(wildcards: Wildcards) -> list[str]:
            with _plain_errors():
                if recipe or not (name := wildcards.get("experiment")):
                    experiments = self.planner.request(recipe or self.params.recipe)
                elif owner := self.planner.owner("train", self.root / name):
                    experiments = [owner]
                else:
                    return [_unknown(self.root / name)]
                if any(stage not in experiment.stages for experiment in experiments):
                    raise StapesError(f"{path}: {experiments[0].name} has no {stage} stage.")
            return [str(experiment.folder(stage) / path) for experiment in experiments]

        return files

    def inputs(self, stage: str) -> Callable[[Wildcards], Mapping[str, str | list[str]]]:
        """The input function of a stage's rule: its settings file, and earlier stages' records."""

        def inputs(wildcards: Wildcards) -> Mapping[str, str | list[str]]:
            if not (job := self._job(stage, wildcards)):
                return {"settings": _unknown(self._folder(stage, wildcards))}
            needs = [record_file(folder, need) for need, folder in job.needs.items()]
            needs += [record_file(named.results, "bundle") for named in job.named.values()]
            needs += [] if wildcards.get("shard") else job.shard_files
            corpus = self._made_by_users_rules(job) if stage in READ_CORPUS else []
            return {"settings": str(job.settings_file), "needs": [*map(str, needs), *corpus]}

        return inputs

    def paths(self, stage: str) -> Callable[[Wildcards], dict[str, str]]:
        """A function that gives each job of a stage its command's paths, by option."""
        return lambda wildcards: self._planned(stage, wildcards).paths

    def options(self, stage: str) -> Callable[[Wildcards], list[str]]:
        """A function that gives each job of a stage the options that vary: see `Job.options`."""

        def options(wildcards: Wildcards) -> list[str]:
            job = self._planned(stage, wildcards)
            return job.shard_options if wildcards.get("shard") else job.options

        return options

    def settings(self, wildcards: Wildcards) -> str:
        """The text of the settings file of the stage that the wildcard `{stage}` names."""
        return self._planned(str(wildcards.get("stage")), wildcards).text

    def can_plan(self, wildcards: Wildcards) -> list[str]:
        """The input function of the rule that writes it. No input is needed, if it can be done."""
        stage = str(wildcards.get("stage"))
        is_known = stage in STAGES and self._job(stage, wildcards)
        return [] if is_known else [_unknown(self._folder(stage, wildcards))]

    def maker(self, wildcards: Wildcards) -> list[str]:
        """The input function for what lies in a stage's folder `{output}`: that stage's record."""
        output, file = str(wildcards.get("output")), wildcards.get("file") or ""
        folder = self._folder(stage := MAKERS[output], wildcards)
        record, forced = str(record_file(folder, stage)), self.workflow.dag.forcefiles
        if str(folder / output / file) in forced:  # as by `--force`, which is meant for the stage
            forced.add(record)
        if not file:
            # Snakemake refuses one rule's output within another's, lest one delete the other. But
            # a rule without a command deletes nothing.
            self.workflow.dag.check_directory_outputs = lambda: None
        return [record]

    def threads(self, stage: str) -> int:
        """The number of cores for each job of a stage."""
        if self.is_cluster:
            return int(getattr(self.params.slurm, stage).cores)
        takes_all = stage in (*CURATING, "prepare", "features", "train", "tune", "decode")
        return self.cores if takes_all else 1

    def resources(self, stage: str, sharded: bool = False) -> dict[str, Resource]:
        """The SLURM resources for a stage, or with `sharded` for one shard; empty off a cluster."""
        if not self.is_cluster:
            return {}
        slurm = self.params.slurm
        gathers = slurm.shards(stage) > 1 and not sharded
        resources = dict[str, Resource](slurm.resources(stage, gathers))
        if stage == "train":
            extra = resources.get("slurm_extra", "")

            def options(wildcards: Wildcards) -> str:
                recipe = recipe_from({"train": self._planned(stage, wildcards).settings["train"]})
                margin = recipe.train.job.margin_seconds
                return f"--ntasks-per-node=1 --signal=USR1@{margin} {extra}".strip()

            resources["slurm_extra"] = options
        return resources

    @property
    def srun(self) -> str:
        """What starts the training command once on each node of a SLURM job; empty off a cluster.

        The rule has it among its resources, and not its params, so that a move to or from a
        cluster reruns nothing.
        """
        nodes, cpus = self.params.slurm.train.nodes, self.params.slurm.train.cores
        # Without --wait, NCCL would leave the other nodes hanging if one exits.
        srun = f"srun --nodes={nodes} --ntasks={nodes} --cpus-per-task={cpus} --wait=60 "
        return srun if self.is_cluster else ""

    @property
    def resubmissions(self) -> int:
        """How many times Snakemake retries the training job."""
        # Inside a job, a retry would start again in the time that has just run out.
        submits = self.is_cluster and not self.workflow.remote_exec
        return self.params.slurm.train.resubmissions if submits else 0

    def start(self) -> None:
        """Lock the results folders that are about to be written, so that no two runs mix there.

        On SLURM, also settle which jobs are submitted again.
        """
        if len(self.planner.sweep) > 1:  # a variant that pauses or diverges holds up no other
            self.workflow.scheduler.keepgoing = True
        if self.workflow.executor_plugin.name == "slurm":
            resubmit_only_interrupted(self.workflow.scheduler._executor)
        names = {job.wildcards.get("experiment") for job in self.workflow.dag.needrun_jobs()}
        written = [each for each in self.planner.involved.values() if each.results.name in names]
        with _plain_errors():
            self.locks = [lock_results(experiment.results) for experiment in written]
            for each in written:
                refuse_other_corpus(each.results, each.source, each.recipe.prepare)
            if any(self._jobs.values()):
                results = (experiment.results for experiment in written)
                keep_from_git(Path(self.shared), self.root / "runs", *results)
                adopt_pulled_run(self.root / "runs")

    def summary(self) -> str:
        """The text to print at the end: the scores and paths of each experiment that finished."""
        if self.workflow.touch:  # the scores that are there may be of other settings
            return "stapes: --touch changes no record, so a stage that was out of date still is."
        outputs = {str(file) for job in self.workflow.dag.jobs for file in job.output}
        finished = [
            experiment.results
            for experiment in chain(*self.planner.requested.values())
            if str(record := experiment.jobs["report"].record_file) in outputs and record.exists()
        ]
        parts = [summary(results) for results in finished]
        if len(finished) > 1:
            parts.append("Next: " + shlex.join(["stapes", "compare", *map(str, finished)]))
        return "\n\n".join(parts)

    def _folder(self, stage: str, wildcards: Wildcards) -> Path:
        if key := wildcards.get("key"):
            return Path(self.shared, f"{stage}-{key}")
        return self.root / str(wildcards.get("experiment") or wildcards.get("place"))

    def _planned(self, stage: str, wildcards: Wildcards) -> Job:
        job = self._job(stage, wildcards)
        assert job  # Snakemake has dropped any other job, for lack of its input
        return job

    def _job(self, stage: str, wildcards: Wildcards) -> Job | None:
        """The job that writes where the wildcards say. None if this command has no such job."""
        if (key := (stage, folder := self._folder(stage, wildcards))) not in self._jobs:
            with _plain_errors():
                if not self.workflow.is_main_process:  # as on a cluster's node: it was planned
                    self._jobs[key] = Job.find(folder, stage)
                elif experiment := self.planner.owner(stage, folder):
                    self._jobs[key] = self._plan(experiment, stage)
                else:
                    self._jobs[key] = None
        return self._jobs[key]

    def _plan(self, experiment: Experiment, stage: str) -> Job:
        """Return a stage's job, and have Snakemake run it if its record is out of date."""
        asked, forced = self.workflow.dag_settings, self.workflow.dag.forcefiles
        job = self.planner.job(experiment, stage, bool(asked.forceall or asked.forcerun))
        if stage in READ_CORPUS:
            for corpus in _corpora_of(replace(job, corpus=self.params.corpus)):
                find_source(corpus, must_exist=not self._rule_outputs_in(corpus))
        if reason := self.planner.why_stale(experiment, stage):
            forced.add(str(job.record_file))
        if reason not in ("", NEVER_RAN, AFTER_ANOTHER):
            name = stage if STAGES[stage].shared else f"{stage} of {job.folder.name}"
            print(f"stapes: {name} is out of date: {reason}.", file=sys.stderr, flush=True)
        file = job.settings_file
        if file.is_file() and file.read_bytes() != job.text.encode():
            if asked.allowed_rules and SETTINGS_RULE not in asked.allowed_rules:
                raise StapesError(f"{file}: has changed. Add {SETTINGS_RULE} to --allowed-rules.")
            forced.add(str(file))
        return job

    def _made_by_users_rules(self, job: Job) -> list[str]:
        """The files of a job's corpora that other rules make, which must then run first."""
        return [file for corpus in _corpora_of(job) for file in self._rule_outputs_in(corpus)]

    def _rule_outputs_in(self, corpus: str) -> list[str]:
        """The outputs of any rule that are this corpus, lie in it, or are its folder."""
        if not (path := find_source(corpus, must_exist=False).path):
            return []
        files: list[str] = []
        for rule in self.workflow.rules:
            if rule.has_wildcards():
                files += filter(rule.is_producer, {os.path.relpath(path), str(path)})
                continue
            for file in map(str, rule.output):
                made = Path(os.path.abspath(file))
                if made.is_relative_to(path) or path.is_relative_to(made):
                    files.append(file)
        return files


def _corpora_of(job: Job) -> list[str]:
    """The corpora, or the folders of recordings, that a stage in `READ_CORPUS` reads."""
    others = recipe_from(job.settings).prepare.other_corpora if job.stage == "prepare" else []
    return [job.source or job.corpus, *others]


def _unknown(folder: Path) -> str:
    """The name of an input that cannot exist, for a job that no recipe has.

    Snakemake then takes the files in that folder as they are. If one is a target, or is missing,
    this is what it reports.
    """
    return f"(nothing that was asked for makes {folder}: give its recipe, name and set in --config)"


def _prepare_environment(project: Path) -> None:
    """Let the rules' commands find `stapes`, and with `--directory` the project's own files."""
    if not project.samefile(Path.cwd()):
        os.environ[PROJECT_VARIABLE] = str(project)
    scripts = sysconfig.get_path("scripts")
    if shutil.which("stapes", path=scripts) not in (None, shutil.which("stapes")):
        os.environ["PATH"] = f"{scripts}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def _check_path(root: Path, is_cluster: bool) -> None:
    if re.search("[{}]", str(root)):
        raise StapesError(f"{root}: Snakemake cannot write to a path with braces. Rename it.")
    if is_cluster and re.search("[$`]", str(root)):
        raise StapesError(
            f"{root}: Snakemake would let a job's shell expand this path. Rename it, or link to "
            "it, without $ or `."
        )
