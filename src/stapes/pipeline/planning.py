"""Planning a Snakemake run: which experiments it involves, and which of their jobs are stale."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from stapes.config.assignments import Assignment
from stapes.errors import StapesError
from stapes.io.records import StageRecord
from stapes.pipeline.experiment import Experiment, results_name
from stapes.pipeline.freshness import check_files, why_stale
from stapes.pipeline.graph import READ_CORPUS, STAGES
from stapes.pipeline.job import Job
from stapes.pipeline.params import Params
from stapes.pipeline.results import refuse_other_corpus
from stapes.pipeline.sweeps import variants
from stapes.recipe import recipe_names

AFTER_ANOTHER = "an earlier stage is out of date"


class Planner:
    """The experiments of one command. A recipe is read only once something asks for it, since the
    overrides may be invalid for the others.

    Args:
        params: What the user asked for.
        sweep: The overrides of each variant, as `parse_sweep` gives them.
        keeps_recipe: Whether a results folder that is asked for by a file in it is made with the
            recipe that made it before, and not with the one in `params`.
        may_write: False for a dry run.

    Attributes:
        requested: The experiments that were asked for, by recipe, one for each variant.
        involved: Those, and the ones whose models they use, by results folder.
    """

    def __init__(
        self, params: Params, sweep: Sequence[list[Assignment]], keeps_recipe: bool, may_write: bool
    ) -> None:
        self.params, self.sweep = params, sweep
        self.keeps_recipe, self.may_write = keeps_recipe, may_write
        self.requested: dict[str, list[Experiment]] = {}
        self.involved: dict[Path, Experiment] = {}
        self._reasons: dict[Path, str] = {}  # by record file

    def request(self, recipe: str) -> list[Experiment]:
        """The experiments of a recipe. Raises StapesError if one cannot be run with the others."""
        if recipe not in self.requested:
            experiments = self._experiments_of(recipe)
            taken = {other.results for other in chain(*self.requested.values())}
            if any(experiment.results in taken for experiment in experiments):
                raise StapesError(
                    f"two recipes cannot both be named {self.params.name}. Run one at a time."
                )
            for experiment in experiments:
                self._involve(experiment)
            self.requested[recipe] = experiments
        return self.requested[recipe]

    def _experiments_of(self, recipe: str) -> list[Experiment]:
        return [Experiment(params, recipe) for params in variants(self.params, recipe, self.sweep)]

    def _involve(self, experiment: Experiment) -> None:
        known = self.involved.setdefault(experiment.results, experiment)
        if known.recipe != experiment.recipe:
            raise StapesError(
                f"{experiment.results}: is wanted with two sets of settings, by the recipes or the "
                "variants that name it, or as a target. Run one at a time, or put the settings in "
                "the recipes."
            )
        refuse_other_corpus(experiment.results, experiment.source, experiment.recipe.prepare)
        for other in experiment.others.values():
            self._involve(other)

    def owner(self, stage: str, folder: Path) -> Experiment | None:
        """The experiment whose stage writes to this folder. None if this command has none."""

        def owns(experiment: Experiment) -> bool:
            return stage in experiment.stages and experiment.folder(stage) == folder

        if not any(map(owns, self.involved.values())):
            if STAGES[stage].shared:
                return next(filter(owns, self._all_experiments()), None)
            if recipe := next(self._recipes_named(folder), None):
                self.request(recipe)
        return next(filter(owns, self.involved.values()), None)

    def _recipes_named(self, results: Path) -> Iterator[str]:
        """Yield the recipes to which this command would give that folder, the likeliest first."""
        before = StageRecord.find(results, "train") or Job.find(results, "train")
        recipes = [before.recipe] if before and self.keeps_recipe else []
        for recipe in (*recipes, self.params.recipe, *recipe_names()):
            each = variants(self.params, recipe, self.sweep)
            if any(results_name(params, recipe) == results.name for params in each):
                yield recipe

    def _all_experiments(self) -> Iterator[Experiment]:
        """Yield the experiments of each recipe that accepts the overrides."""
        for recipe in (self.params.recipe, *recipe_names()):
            with suppress(StapesError):
                yield from self._experiments_of(recipe)

    def why_stale(self, experiment: Experiment, stage: str) -> str:
        """Why a stage must run: a sentence, `NEVER_RAN` or `AFTER_ANOTHER`. Empty if it need not.

        Raises:
            StapesError: If it must, and a file that one of its settings names is missing.
        """
        job = experiment.jobs[stage]
        if job.record_file not in self._reasons:
            earlier = [(experiment, need) for need in job.needs]
            earlier += [(other, "bundle") for other in experiment.others_for(stage)]
            if any([self.why_stale(*each) for each in earlier]):  # noqa: C419 (checks them all)
                reason = AFTER_ANOTHER
            elif stage in READ_CORPUS:
                reason = self._why_reading_corpus(job, experiment)
            else:
                reason = why_stale(job, experiment.recipe, self.may_write)
            if reason:
                check_files(job, experiment.recipe)
            self._reasons[job.record_file] = reason
        return self._reasons[job.record_file]

    def _why_reading_corpus(self, job: Job, experiment: Experiment) -> str:
        """A corpus that cannot be read is no error yet: a user's rule may be about to make it."""
        try:
            return why_stale(job, experiment.recipe, self.may_write)
        except StapesError as error:
            return str(error).splitlines()[0].partition(". ")[0].rstrip(".")  # without the remedy

    def job(self, experiment: Experiment, stage: str, is_forced: bool) -> Job:
        """A stage's job, split as the `slurm` section says.

        A job that need not run stays split as it was, or Snakemake would see other inputs.
        """
        job, shards = experiment.jobs[stage], self.params.slurm.shards(stage)
        can_split = hasattr(getattr(self.params.slurm, stage), "shards")
        if can_split and not is_forced and not self.why_stale(experiment, stage):
            before = Job.find(job.folder, stage)
            shards = before.shards if before else shards
        return replace(job, shards=shards)
