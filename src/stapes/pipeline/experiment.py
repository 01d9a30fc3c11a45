"""The graph of stages for one recipe on one corpus: its paths, settings files and commands."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from filelock import BaseFileLock, FileLock

from stapes import __version__
from stapes.batching.libraries import libraries_digest
from stapes.config import NamesModel, changed_values, named_models, settings_file_tree, with_value
from stapes.config.assignments import Assignment, Key, to_yaml
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError
from stapes.export.sherpa import tell_if_unsuited
from stapes.io.digests import digest, file_digest
from stapes.io.files import read_json, write_if_changed
from stapes.io.layout import hypothesis_file
from stapes.pipeline.about import describe
from stapes.pipeline.graph import STAGES, TRACKED
from stapes.pipeline.params import AUTO, Params
from stapes.pipeline.sweeps import name_for
from stapes.recipe import load_recipe
from stapes.recipe.named import (
    check_early,
    check_path,
    content_digest,
    is_recipe,
    refuse_own_output,
)
from stapes.recipe.origin import files_named
from stapes.recipe.revisions import code_of, revisions_of
from stapes.scoring.metrics import summarise
from stapes.text.config import TokenSettings
from stapes.training.run_folder import acquire_now

# The overrides that a named model also gets, if it must have the same tokenizer.
TOKENIZER_KEYS = [("vocab", name) for name in TokenSettings.model_fields]


class Experiment:
    """One recipe on one corpus: where each stage writes, and the command that runs it.

    Args:
        params: What the user asked for.
        recipe: The recipe's name, or the path of its file.
        wanted_by: If another recipe names this one, as its language model for example, the chain of
            recipes that leads here, starting with the one that the user asked for.

    Attributes:
        recipe: The recipe with the overrides. Any other recipe that it names is replaced by the
            path of that recipe's bundle.
        lineage: `wanted_by`, followed by this recipe's name.
        root: The folder for everything that is made from this corpus.
        results: This experiment's folder within it.
        runs: The folder in which the runs on this corpus keep their checkpoints.
        stages: The stages that the recipe uses, in order.
        others: The experiments of the recipes that it names, by the key that names each.

    Raises:
        StapesError: If the recipe is invalid, or does not suit a model that it names.
    """

    def __init__(self, params: Params, recipe: str, wanted_by: tuple[str, ...] = ()) -> None:
        self.name, self.lineage = recipe, (*wanted_by, recipe)
        self.recipe = load_recipe(recipe, params.overrides).keeping_enough()
        self.recipe.check_across_stages()
        spec = self.recipe.spec
        tell_if_unsuited(spec, self.recipe.export.chosen(spec.why_not_exportable))
        self.corpus = params.corpus
        self.source = find_source(params.corpus)
        self.root = params.out / self.source.name
        stem = Path(recipe).name.removesuffix(".yaml")
        name = name_for(stem, params.overrides) if params.name == AUTO else params.name
        self.results = self.root / (name or stem)
        self.runs = self.root / "runs"
        skipped = spec.skipped_sections
        self.stages = {
            name: stage._replace(needs=tuple(need for need in stage.needs if need not in skipped))
            for name, stage in STAGES.items()
            if name not in skipped
        }
        self._refuse_own_outputs()
        self.others: dict[Key, Experiment] = {}
        for key, name, mark in list(named_models(self.recipe)):
            if is_recipe(name):
                other = self.others[key] = self._other(params, key, name, mark)
                self.recipe = with_value(self.recipe, key, str(other.outputs("average")[0]))
            else:
                check_path(".".join(key), name, mark, self.recipe)
        reads_text = spec.learns_from_more_text or self.others or wanted_by
        if self.recipe.prepare.more_text and not reads_text:
            raise StapesError(
                "prepare.more_text is for a language model. Name one, such as decode.lm=lm_lstm."
            )
        self._settings_texts: dict[str, str] = {}
        self._settings = {
            name: settings_file_tree(self.recipe, stage.sections) for name, stage in STAGES.items()
        }
        self._settings["train"] |= self.recipe.note_for_training()
        whole = self.recipe.model_dump(mode="json", exclude=set(skipped))
        self._settings["report"] = asdict(
            describe(params, recipe, self.results, self.outputs("prepare")[0], whole)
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

        It is what `train_NAME` would build, with this experiment's `prepare` settings, and with its
        overrides of the features and the tokenizer if the two models must share those.
        """
        setting = ".".join(key)
        if name in self.lineage[1:] or (name == self.name and not params.name):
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
        for prepare_key, value in changed_values(self.recipe.prepare):
            shared.append(Assignment(("prepare", *prepare_key), value, self.name))
        other = Experiment(replace(params, name=None, overrides=shared), name, self.lineage)
        if other.results == self.results:
            raise StapesError(
                f"{setting}: {name} has the same folder as this run. Set another name."
            )
        check_early(setting, name, mark, other.recipe, self.recipe)
        return other

    def others_for(self, stage: str) -> list["Experiment"]:
        """The other experiments whose bundles this stage reads."""
        return [other for key, other in self.others.items() if key[0] in STAGES[stage].sections]

    @property
    def to_bundle(self) -> list[str]:
        """The stages up to and including `average`, which writes the bundle."""
        return [*self.stages][: [*self.stages].index("average") + 1]

    @property
    def when_named(self) -> list[str]:
        """The stages to bring up to date when another recipe names this one.

        Only its bundle is needed. But if it has been scored, all stages are rerun, so that old
        scores never stand beside a new bundle.
        """
        return [*self.stages] if self.receipt("score").exists() else self.to_bundle

    @property
    def signature(self) -> str:
        """A digest that changes whenever its bundle might."""
        return digest([self._settings_text(stage) for stage in self.to_bundle])

    def folder(self, stage: str) -> Path:
        """Where a stage writes: the results folder, or one that recipes share if they agree."""
        if STAGES[stage].shared:
            return self.root / "shared" / f"{stage}-{self.key(stage)}"
        return self.results

    def key(self, stage: str) -> str:
        """A digest of the settings and revisions of a stage and of those that it needs."""
        earlier = [self.key(need) for need in self.stages[stage].needs]
        return digest(self._settings[stage], earlier, revisions_of(stage, self.recipe))[:8]

    def outputs(self, stage: str) -> list[Path]:
        """The files and folders that a stage writes."""
        return [self.folder(stage) / name for name in STAGES[stage].outputs]

    def markers(self, stage: str) -> list[Path]:
        """The files among a stage's outputs that Snakemake watches."""
        return [self.folder(stage) / name for name in STAGES[stage].markers]

    def settings_file(self, stage: str) -> Path:
        """The file that a stage reads its settings from.

        It is named by its content's digest, so no other command can change it under a running job.
        """
        return (
            self.folder(stage) / "settings" / f"{stage}-{digest(self._settings_text(stage))}.yaml"
        )

    def receipt(self, stage: str) -> Path:
        """A copy of the settings file that the present outputs were made with."""
        return self.folder(stage) / "settings" / f"{stage}.yaml"

    def is_current(self, stage: str) -> bool:
        """Whether a stage's outputs were made with the settings that it has now."""
        receipt = self.receipt(stage)
        return receipt.is_file() and receipt.read_text("utf-8") == self._settings_text(stage)

    def is_stale(self, stage: str) -> bool:
        """Whether a stage must rerun: its settings changed, an output is gone or an input newer."""
        if not (self.is_current(stage) and all(path.exists() for path in self.markers(stage))):
            return True
        inputs = (self.receipt(need).stat().st_mtime_ns for need in self.stages[stage].needs)
        return max(inputs, default=0) > self.receipt(stage).stat().st_mtime_ns

    def write_receipt(self, stage: str) -> None:
        """Record that a stage's outputs were made with the settings that it has now."""
        write_if_changed(self.receipt(stage), self._settings_text(stage))

    def arguments(self, stage: str) -> list[str]:
        """The arguments of `stapes` that run the stage."""
        paths = defaultdict[str, Path](Path)  # by file name; a skipped stage's is never used
        paths |= {path.name: path for name in self.stages for path in self.outputs(name)}
        data, model = ("data", paths["data"]), ("model", paths["model"])
        optional = ("features", "cmvn", "vocab")
        learnt_from = [(name, self.outputs(name)[0]) for name in optional if name in self.stages]
        scored: list[tuple[str, Path | str]] = [("metric", self.recipe.spec.metric)]
        for search, split in product(("", *self.recipe.decode.also), ("dev", "test")):
            hypotheses = self.results / hypothesis_file(split, search)
            scored += [("ref", paths["data"] / f"{split}.jsonl"), ("hyp", hypotheses)]
        options: dict[str, list[tuple[str, Path | str]]] = {
            "prepare": [("source", self.corpus), ("out", paths["data"])],
            "features": [data, ("out", paths["features"])],
            "cmvn": [("features", paths["features"]), ("out", paths["cmvn.json"])],
            "vocab": [data, ("out", paths["vocab"])],
            "train": [data, *learnt_from, ("runs", self.runs), ("out", paths["train"])],
            "average": [("train", paths["train"]), ("out", paths["model"])],
            "export": [model, data, ("out", paths["export"])],
            "decode": [model, data, ("out", self.results)],
            "score": [*scored, ("out", paths["metrics.json"])],
            "report": [data, ("results", self.results), ("out", paths["report.html"])],
        }
        chosen = [*options[stage], ("log", self.folder(stage) / "logs" / f"{stage}.log")]
        if STAGES[stage].sections:
            chosen.append(("recipe", self.settings_file(stage)))
        elif stage == "report":
            chosen.append(("about", self.settings_file(stage)))
        return [stage, *(f"--{flag}={value}" for flag, value in chosen)]

    def write_settings(self, stages: Iterable[str] = ()) -> None:
        """Write the settings files of these stages, or by default of all."""
        for stage in stages or self.stages:
            write_if_changed(self.settings_file(stage), self._settings_text(stage))

    def _settings_text(self, stage: str) -> str:
        if stage not in self._settings_texts:  # planning needs each several times, and YAML is slow
            self._settings_texts[stage] = self._compose_text(stage)
        return self._settings_texts[stage]

    def _compose_text(self, stage: str) -> str:
        """The text of a stage's settings file: a comment with a digest, and then the settings.

        The digest covers the dependencies that neither engine can see, such as the corpus, named
        models and the training code. When one changes, so does the file, and the stage reruns.
        """
        hidden_inputs = [self.key(need) for need in self.stages[stage].needs if STAGES[need].shared]
        recipe = self.recipe
        hidden_inputs += map(file_digest, files_named(recipe, stage).values())
        if stage == "prepare":
            hidden_inputs.append(self._corpus_fingerprint)
        elif stage == "train":
            hidden_inputs.append(self._training_inputs)
        elif "decode" in STAGES[stage].sections:
            hidden_inputs += recipe.decode.file_digests()
        for key, name, mark in named_models(recipe):
            if key[0] in STAGES[stage].sections:
                other = self.others.get(key)
                hidden_inputs.append(
                    other.signature if other else content_digest(".".join(key), name, mark)
                )
        return f"# {digest(hidden_inputs)}\n{to_yaml(self._settings[stage])}"

    @cached_property
    def _corpus_fingerprint(self) -> str:
        """A digest that changes when the files of the corpus, or of a further corpus, do."""
        settings = self.recipe.prepare
        others = [find_source(source) for source in (*settings.also.values(), *settings.more_text)]
        fingerprints = [other.fingerprint(settings.for_other_corpus()) for other in others]
        return digest(self.source.fingerprint(settings), fingerprints)

    @cached_property
    def _training_inputs(self) -> str:
        """A digest of the training code, and of the noise and RIR files."""
        return digest(
            __version__,
            code_of("train", self.recipe),
            libraries_digest(self.recipe.augment),
            *self.recipe.plugin_digests,
        )

    def lock(self) -> BaseFileLock:
        """Lock the results folder and return the lock. Raises StapesError if it is held."""
        lock = FileLock(self.results / "settings" / "lock")
        if not acquire_now(lock):
            raise StapesError(
                f"{self.results}: another run is writing here. Wait for it, or set another name."
            )
        return lock

    def summary(self) -> str:
        """The text to print when the experiment is finished: its scores, and its paths."""
        scores = read_json(self.results / "metrics.json", needs={"dev": dict, "test": dict})
        others = {name: scores[f"test-{name}"] for name in self.recipe.decode.also}
        return "\n".join(
            [
                *(f"{split + ':':8}{summarise(scores[split])}" for split in ("dev", "test")),
                *(f"{'':8}with {name}, {summarise(score)}" for name, score in others.items()),
                f"model:  {self.results / 'model'}",
                f"export: {self.results / 'export'}",
                f"report: {self.results / 'report.html'}",
            ]
        )
