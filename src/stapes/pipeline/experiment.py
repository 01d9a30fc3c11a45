"""One recipe on one corpus, as a job for each stage: where it writes, and with which settings."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stapes.config import NamesModel, changed_values, named_models, settings_file_tree, with_value
from stapes.config.assignments import Assignment, Key, Tree, flattened
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError
from stapes.export.sherpa import tell_if_unsuited
from stapes.io.digests import digest
from stapes.io.layout import BEFORE, TEACHER
from stapes.pipeline.about import describe
from stapes.pipeline.graph import STAGES, TRACKED
from stapes.pipeline.job import Job, NamedRecipe
from stapes.pipeline.params import AUTO, Params
from stapes.pipeline.sweeps import name_for
from stapes.recipe import Recipe, load_recipe
from stapes.recipe.named import check_early, check_path, is_recipe, refuse_own_output
from stapes.recipe.origin import files_named
from stapes.recipe.sections import SECTIONS
from stapes.report.about import About
from stapes.search.config import BeamSettings
from stapes.text.config import TokenSettings

# The overrides that a named model also gets, if it must have the same tokenizer.
TOKENIZER_KEYS = [("vocab", name) for name in TokenSettings.model_fields]
# The settings that a teacher may have of its own, since they do not decide what is held out.
NOT_SPLITTING = tuple(
    f"prepare.{name}" for name in ("text.", "also", "more_text", "sub", "licence", "train_share")
)


class Experiment:
    """One recipe on one corpus: where each stage writes, and the command that runs it.

    Args:
        params: What the user asked for.
        recipe: The recipe's name, or the path of its file.
        wanted_by: If another recipe names this one, as its language model for example, the chain of
            recipes that leads here, starting with the one that the user asked for.

    Attributes:
        as_asked: The recipe with the overrides.
        recipe: The same as the stages get it. Any other recipe that it names is replaced by the
            path of that recipe's bundle.
        chain: `wanted_by`, followed by this recipe's name.
        root: The folder for everything that is made from this corpus.
        results: This experiment's folder within it.
        runs: The folder in which the runs on this corpus keep their checkpoints.
        stages: The stages that the recipe uses, in order.
        others: The experiments of the recipes that it names, by the key that names each.

    Raises:
        StapesError: If the recipe is invalid, or does not suit a model that it names.
    """

    def __init__(self, params: Params, recipe: str, wanted_by: tuple[str, ...] = ()) -> None:
        self.params, self.name, self.chain = params, recipe, (*wanted_by, recipe)
        self.recipe = self.as_asked = load_recipe(recipe, params.overrides).keeping_enough()
        self.recipe.check_across_stages()
        spec = self.recipe.spec
        tell_if_unsuited(spec, self.recipe.export.chosen(spec.why_not_exportable))
        self.source = find_source(params.corpus, must_exist=False)  # a user's step may make it
        self.root = (params.workspace or Path()) / params.out / self.source.name
        self.runs = self.root / "runs"
        # A temporary copy of the project must not rebuild the workspace's named models.
        self._home = TRACKED / "named" if params.workspace and wanted_by else self.root
        self.results = self._home / results_name(params, recipe)
        skipped = self.recipe.skipped_sections
        if "vocab" in skipped:  # the only section with `auto` settings that depend on the corpus
            skipped.append("resolve")
        if not self.recipe.decode.tuned:
            skipped.append("tune")
        self.stages = {
            name: stage._replace(needs=tuple(need for need in stage.needs if need not in skipped))
            for name, stage in STAGES.items()
            if name not in skipped
        }
        self._refuse_own_outputs()
        if (model := self.recipe.segment.model) and is_recipe(model):
            raise StapesError(
                f"segment.model: {model} is a recipe, which would need the segments to train on. "
                "Name a bundle or a published model, such as openai/whisper-base."
            )
        self.others: dict[Key, Experiment] = {}
        for key, name, mark in list(named_models(self.recipe)):
            if is_recipe(name):
                other = self.others[key] = self._other(params, key, name, mark)
                self.recipe = with_value(self.recipe, key, str(other.results / "model"))
            else:
                check_path(".".join(key), name, mark, self.recipe)
        search = self.recipe.decode
        tries_ngrams = (
            "lm" in search.tuned and isinstance(search, BeamSettings) and not search.is_greedy
        )
        reads_text = spec.learns_from_more_text or tries_ngrams or self.others or wanted_by
        if self.recipe.prepare.more_text and not reads_text:
            raise StapesError(
                "prepare.more_text is for a language model. Name one, such as decode.lm=lm_lstm."
            )

    def _refuse_own_outputs(self) -> None:
        """Raise StapesError if a setting names a file that this experiment would replace."""
        named: dict[str, Path] = {}
        for stage in STAGES:
            named |= files_named(self.recipe, stage)
        for key, name, _ in named_models(self.recipe):
            if not is_recipe(name):
                named[".".join(key)] = Path(name).expanduser()
        made = [name for stage in STAGES.values() if not stage.shared for name in stage.outputs]
        for setting, path in named.items():
            remedy = "Give the new run a name of its own, such as name=tuned."
            refuse_own_output(setting, path, (self.results / name for name in made), remedy)
            refuse_own_output(setting, path, [TRACKED], f"Name its copy under {self.root}.")

    def _other(self, params: Params, key: Key, name: str, mark: NamesModel) -> "Experiment":
        """The experiment of a recipe that this one names.

        It is what `train_NAME` would build, with this experiment's `segment` and `prepare`
        settings, and with its overrides of the features and the tokenizer (and with the tokenizer
        `label`) if the two must share those.
        """
        setting = ".".join(key)
        if name in self.chain[1:] or (name == self.name and not params.name):
            raise StapesError(
                f"{setting}: {name} would need itself. Name another recipe, or give this variant a "
                "name of its own."
            )
        sections = (
            ("features", "cmvn")
            if mark.same_features and load_recipe(name).spec.uses_features
            else ()
        )
        tokens = TOKENIZER_KEYS if mark.same_tokens else []
        shared = [a for a in params.overrides if a.key in tokens or a.key[0] in sections]
        if tokens and self.recipe.vocab.type == "auto":  # so that it decides alike
            shared.append(Assignment(("vocab", "type"), "auto", self.name))
            if self.recipe.without_idle().vocab.is_unusual("most_subwords"):
                most = self.recipe.vocab.most_subwords
                shared.append(Assignment(("vocab", "most_subwords"), most, self.name))
        # A tokenizer is learnt from a teacher's labels too.
        for section in ("segment", "prepare", *["label"] * mark.same_tokens):
            for inner, value in changed_values(getattr(self.as_asked, section)):
                shared.append(Assignment((section, *inner), value, self.name))
        other = Experiment(replace(params, name=None, overrides=shared), name, self.chain)
        if other.results == self.results:
            raise StapesError(
                f"{setting}: {name} has the same folder as this run. Set another name."
            )
        check_early(setting, name, mark, other.recipe, self.recipe)
        if key == ("label", "teacher"):
            _require_same_sets(name, other.recipe, self.recipe)
        return other

    def others_for(self, stage: str) -> list["Experiment"]:
        """The other experiments whose bundles this stage reads."""
        return [other for key, other in self.others.items() if key[0] in SECTIONS[stage]]

    @property
    def to_bundle(self) -> list[str]:
        """The stages up to and including `bundle`."""
        return [*self.stages][: [*self.stages].index("bundle") + 1]

    @property
    def when_named(self) -> list[str]:
        """The stages to bring up to date when another recipe names this one.

        Only its bundle is needed. But if it has been scored, all stages are rerun, so that old
        scores never stand beside a new bundle.
        """
        return [*self.stages] if self.outputs("score")[0].exists() else self.to_bundle

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """The job of each stage that the recipe uses, in order, and in one piece."""
        jobs: dict[str, Job] = {}
        corpus = self.source.location
        for name, stage in self.stages.items():
            settings, needs = self._settings(name), {n: jobs[n].folder for n in stage.needs}
            # Two corpora may have one name, and so one root. Their locations keep them apart.
            key = digest(settings, corpus, [folder.name for folder in needs.values()])[:8]
            jobs[name] = Job(
                stage=name,
                folder=self._home / "shared" / f"{name}-{key}" if stage.shared else self.results,
                settings=settings,
                needs=needs,
                corpus=corpus,
                recipe="" if stage.shared else self.name,
                root=self.root,
                named={
                    ".".join(setting): NamedRecipe(other.name, other.results)
                    for setting, other in self.others.items()
                    if setting[0] in SECTIONS[name]
                },
                same_tokens=self._bundles_with_unknown_tokens() if name == "train" else {},
                source=os.path.expanduser(self.recipe.label.source) if name == "label" else "",
                teacher=os.path.expanduser(self.recipe.scored_teacher) if name == "decode" else "",
            )
        return jobs

    def _bundles_with_unknown_tokens(self) -> dict[str, str]:
        """The bundles in `decode` whose tokens the settings alone cannot show to be the model's."""
        if self.recipe.vocab.type != "auto":
            return {}
        named = named_models(self.as_asked.decode, ("decode",))
        return {
            ".".join(key): name
            for key, name, mark in named
            if mark.same_tokens and not is_recipe(name) and Path(name).expanduser().is_dir()
        }

    @property
    def about(self) -> About:
        """What its report and its model card say was asked for."""
        whole = self.as_asked.model_dump(mode="json", exclude={*self.recipe.skipped_sections})
        return describe(self.params, self.name, self.results, whole)

    def _settings(self, stage: str) -> Tree:
        if stage == "score":
            return scoring_settings(self.recipe)
        if stage == "report":
            return self.about.as_tree()
        notes = self.recipe.note_for_training() if stage == "train" else {}
        return settings_file_tree(self.recipe, SECTIONS[stage]) | notes

    def folder(self, stage: str) -> Path:
        """Where a stage writes: the results folder, or one that recipes share if they agree."""
        return self.jobs[stage].folder

    def outputs(self, stage: str) -> list[Path]:
        """The files and folders that a stage writes."""
        return self.jobs[stage].outputs

    def arguments(self, stage: str) -> list[str]:
        """The arguments of `stapes` that run a stage as one would by hand, without a record."""
        return [*self.jobs[stage].arguments, f"--log={self.jobs[stage].log_file}"]

    def write_settings(self, stages: Iterable[str] = ()) -> None:
        """Write the settings files of these stages, or by default of all."""
        for stage in stages or self.stages:
            self.jobs[stage].write_settings()


def _require_same_sets(name: str, teacher: Recipe, student: Recipe) -> None:
    """Raise StapesError if a teacher's own settings may have it train on the student's test set."""
    theirs, ours = (dict(flattened(r.sections("segment", "prepare"))) for r in (teacher, student))
    for key, value in ours.items():
        if theirs.get(key) != value and not key.startswith(NOT_SPLITTING):
            raise StapesError(
                f"label.teacher: {name} has another {key}, so it could train on the student's dev "
                "and test sets. Remove that from its recipe, since it gets the student's."
            )


def results_name(params: Params, recipe: str) -> str:
    """The name of the results folder of a recipe, which is given by its name or its file."""
    stem = Path(recipe).name.removesuffix(".yaml")
    return name_for(stem, params.overrides) if params.name == AUTO else params.name or stem


def scoring_settings(recipe: Recipe) -> Tree:
    """What the `score` stage is told about the hypotheses that were decoded with this recipe."""
    before = [BEFORE] if recipe.spec.fine_tunes_whole_model else []
    teacher = [TEACHER] if recipe.scored_teacher else []
    return {"metric": recipe.spec.metric, "searches": [*recipe.decode.also, *before, *teacher]}
