"""`stapes.train`: the whole pipeline from Python, with no engine.

It plans the jobs that Snakemake would, and runs those that are out of date. So the three share
their folders and their records, and none repeats another's work.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from stapes.config.assignments import Assignment, parse_overrides
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError
from stapes.io.console import QUIET, VERBOSE, last_words_in
from stapes.pipeline.dvc import adopt_pulled_run
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.job import Job
from stapes.pipeline.params import load_params
from stapes.pipeline.planning import Planner
from stapes.pipeline.results import keep_from_git, lock_results, summary
from stapes.report.runs import read_metrics
from stapes.scoring.metrics import summarise
from stapes.scoring.scores import Scores
from stapes.stages import Overrides, StrPath, as_overrides, explaining_os_errors
from stapes.training.interrupts import Paused

PLACE = "stapes.train"


@dataclass(frozen=True)
class Run:
    """A finished experiment. `print(run)` gives its scores and its paths."""

    folder: Path
    """Its results folder, such as `exp/an4/rnnt`."""
    metrics: dict[str, Scores]
    """Its scores by set, as in `metrics.json`: `run.metrics["test"].wer`."""

    @property
    def model(self) -> Path:
        """Its bundle's folder, which `stapes.load` and `stapes.evaluate` take."""
        return self.folder / "model"

    @property
    def report(self) -> Path:
        """Its HTML report."""
        return self.folder / "report.html"

    def __str__(self) -> str:
        return summary(self.folder)


@explaining_os_errors()
def train(
    recipe: StrPath,
    corpus: StrPath,
    out: StrPath | None = None,
    name: str | None = None,
    settings: Overrides = (),
) -> Run:
    """Take a corpus to a scored, exported model, as `snakemake train_RECIPE` does.

    Only what is out of date is run, so the same call resumes an interrupted run, and returns a
    finished one at once. It needs no project, but follows `params.yaml` if the working directory
    has one. Progress goes to stderr. Interrupting it saves the run.

    Args:
        recipe: A recipe's name, such as `rnnt`, or the path of its file.
        corpus: A file or a folder in any supported format, or the name of a known corpus.
        out: The root folder for all outputs. By default, `exp`.
        name: The name of the results folder. By default, the recipe's.
        settings: Overrides of the recipe: `"train.max_epochs=3"`, or `{"train.max_epochs": 3}`.

    Returns:
        The run, with its `folder`, `metrics` and `model`.

    Raises:
        Paused: If a signal or a limit in `train.job` paused training. It is a StapesError.
        StapesError: If a setting or the corpus cannot be used, or a stage fails.
    """
    choices = {"recipe": recipe, "corpus": corpus}
    choices |= {key: value for key, value in (("out", out), ("name", name)) if value is not None}
    chosen = [Assignment((key,), os.fspath(value), PLACE) for key, value in choices.items()]
    params = load_params([*chosen, *parse_overrides(as_overrides(settings), PLACE)])
    find_source(params.corpus)
    planner = Planner(params, [[]], keeps_recipe=False, may_write=True)
    [experiment] = planner.request(params.recipe)
    with ExitStack() as locks:
        for each in planner.involved.values():
            locks.callback(lock_results(each.results).release)
        keep_from_git(experiment.root / "shared", experiment.runs, *planner.involved)
        adopt_pulled_run(experiment.runs)
        stale = {
            each.jobs[stage].record_file: each.jobs[stage]
            for each, stage in _in_order(experiment, [*experiment.stages])
            if planner.why_stale(each, stage)
        }
        for number, job in enumerate(stale.values(), 1):
            title = f"{job.stage} {job.folder.name}" if job.recipe else job.stage
            print(f"[{number}/{len(stale)}] {title}", file=sys.stderr, flush=True)
            _run(job)
    scores = read_metrics(experiment.results)
    return Run(experiment.results, {key: Scores(s, summarise(s)) for key, s in scores.items()})


def _in_order(experiment: Experiment, stages: list[str]) -> list[tuple[Experiment, str]]:
    """These stages, each after those of the other recipes whose models it reads."""
    steps = []
    for stage in stages:
        for other in experiment.others_for(stage):
            steps += _in_order(other, other.when_named)
        steps.append((experiment, stage))
    return steps


def _run(job: Job) -> None:
    """Run a stage in a process of its own, which leaves a notebook's memory and signals alone."""
    job.write_settings()
    job.log_file.unlink(missing_ok=True)
    command = [sys.executable, "-m", "stapes", *job.arguments]
    command += [f"--record={job.record_file}", f"--log={job.log_file}"]
    environment = os.environ | ({} if os.environ.get(VERBOSE) else {QUIET: "1"})
    # A notebook shows only what is written to `sys.stderr`. A terminal gets live progress bars.
    output = None if sys.stderr.isatty() else subprocess.PIPE
    with subprocess.Popen(
        command, env=environment, stdout=output, stderr=output and subprocess.STDOUT, text=True
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="", file=sys.stderr, flush=True)
            process.wait()
        except KeyboardInterrupt:
            process.terminate()  # training saves first
            process.communicate()
            raise
    if process.returncode:
        message = last_words_in(job.log_file).split(": ", 2)[-1]
        message = message or f"{job.stage} was killed, or crashed."
        kind = Paused if process.returncode == Paused.exit_status else StapesError
        raise kind(f"{message}\nIts log: {job.log_file}")
