"""The graph, for one recipe on one corpus."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from filelock import BaseFileLock, FileLock

from stapes import __version__
from stapes.assignments import Assignment, Key, to_yaml
from stapes.batching.libraries import libraries_digest
from stapes.config import NamesModel, changed_values, named_models, settings_file_tree, with_value
from stapes.corpus.catalog import find_source
from stapes.digests import digest, file_digest
from stapes.errors import StapesError
from stapes.files import read_json, write_if_changed
from stapes.pipeline.about import describe
from stapes.pipeline.graph import STAGES, TRACKED, hypothesis_file
from stapes.pipeline.named import (
    check_early,
    check_path,
    content_digest,
    is_recipe,
    refuse_own_output,
)
from stapes.pipeline.origin import files_named
from stapes.pipeline.params import AUTO, Params
from stapes.pipeline.recipe import load_recipe
from stapes.pipeline.revisions import revisions_of
from stapes.pipeline.sweeps import name_for
from stapes.provenance import source_digest
from stapes.scoring.metrics import summarise
from stapes.text.config import TokenSettings
from stapes.training.runs import acquire_now

TOKENS = [("vocab", name) for name in TokenSettings.model_fields]


class Experiment:
    """One recipe on one corpus: where each stage writes, and the command that runs it."""

    def __init__(self, params: Params, recipe: str, wanted_by: tuple[str, ...] = ()) -> None:
        self.name, self.lineage = recipe, (*wanted_by, recipe)
        self.recipe = load_recipe(recipe, params.overrides).keeping_enough()
        self.recipe.check_across_stages()
        self.corpus = params.corpus
        self.source = find_source(params.corpus)
        self.root = params.out / self.source.name
        stem = Path(recipe).name.removesuffix(".yaml")
        name = name_for(stem, params.overrides) if params.name == AUTO else params.name
        self.results = self.root / (name or stem)
        self.runs = self.root / "runs"
        skipped = self.recipe.unused
        self.stages = {
            name: stage._replace(needs=tuple(need for need in stage.needs if need not in skipped))
            for name, stage in STAGES.items()
            if name not in skipped
        }
        self._refuse_own_outputs()
        self.others: dict[Key, Experiment] = {}  # the recipes that its settings name
        for key, name, mark in list(named_models(self.recipe)):
            if is_recipe(name):
                other = self.others[key] = self._other(params, key, name, mark)
                self.recipe = with_value(self.recipe, key, str(other.outputs("average")[0]))
            else:
                check_path(".".join(key), name, mark, self.recipe)
        reads_text = self.recipe.metric != "wer" or self.others or wanted_by
        if self.recipe.prepare.more_text and not reads_text:
            raise StapesError(
                "prepare.more_text is for a language model. Name one, such as decode.lm=lm_lstm."
            )
        self._texts: dict[str, str] = {}
        self._settings = {
            name: settings_file_tree(self.recipe, stage.sections) for name, stage in STAGES.items()
        }
        self._settings["train"] |= self.recipe.note_for_training()
        whole = self.recipe.model_dump(mode="json", exclude=set(skipped))
        self._settings["report"] = asdict(
            describe(params, recipe, self.results, self.outputs("prepare")[0], whole)
        )

    def _refuse_own_outputs(self) -> None:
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
        """As `train_NAME` builds it, and with the same data, features and tokens."""
        setting = ".".join(key)
        if name in self.lineage[1:] or (name == self.name and not params.name):
            raise StapesError(
                f"{setting}: {name} would need itself. Name another recipe, or give this variant a "
                "name of its own."
            )
        sections = ("features", "cmvn") if mark.same_features and load_recipe(name).hears else ()
        tokens = TOKENS if mark.same_tokens else []
        shared = [one for one in params.overrides if one.key in tokens or one.key[0] in sections]
        for own, value in changed_values(self.recipe.prepare):
            shared.append(Assignment(("prepare", *own), value, self.name))
        other = Experiment(replace(params, name=None, overrides=shared), name, self.lineage)
        if other.results == self.results:
            raise StapesError(
                f"{setting}: {name} has the same folder as this run. Set another name."
            )
        check_early(setting, name, mark, other.recipe, self.recipe)
        return other

    def others_for(self, stage: str) -> list["Experiment"]:
        """Those whose bundles the stage reads."""
        return [other for key, other in self.others.items() if key[0] in STAGES[stage].sections]

    @property
    def to_bundle(self) -> list[str]:
        """The stages that lead to its bundle."""
        return [*self.stages][: [*self.stages].index("average") + 1]

    @property
    def when_named(self) -> list[str]:
        """The stages to keep up to date. Old scores must not stand beside a new bundle."""
        return [*self.stages] if self.receipt("score").exists() else self.to_bundle

    @property
    def signature(self) -> str:
        """Changes whenever its bundle may."""
        return digest([self._text(stage) for stage in self.to_bundle])

    def folder(self, stage: str) -> Path:
        if STAGES[stage].shared:
            return self.root / "shared" / f"{stage}-{self.key(stage)}"
        return self.results

    def key(self, stage: str) -> str:
        earlier = [self.key(need) for need in self.stages[stage].needs]
        return digest(self._settings[stage], earlier, revisions_of(stage, self.recipe))[:8]

    def outputs(self, stage: str) -> list[Path]:
        return [self.folder(stage) / name for name in STAGES[stage].outputs]

    def markers(self, stage: str) -> list[Path]:
        return [self.folder(stage) / name for name in STAGES[stage].markers]

    def settings_file(self, stage: str) -> Path:
        """Named after its content, so no other command can change it under a running job."""
        return self.folder(stage) / "settings" / f"{stage}-{digest(self._text(stage))}.yaml"

    def receipt(self, stage: str) -> Path:
        """A copy of the settings file that the present outputs were made with."""
        return self.folder(stage) / "settings" / f"{stage}.yaml"

    def is_current(self, stage: str) -> bool:
        receipt = self.receipt(stage)
        return receipt.is_file() and receipt.read_text("utf-8") == self._text(stage)

    def is_stale(self, stage: str) -> bool:
        """By Snakemake's rule: its settings changed, an output is missing, or an input is newer."""
        if not (self.is_current(stage) and all(path.exists() for path in self.markers(stage))):
            return True
        inputs = (self.receipt(need).stat().st_mtime_ns for need in self.stages[stage].needs)
        return max(inputs, default=0) > self.receipt(stage).stat().st_mtime_ns

    def write_receipt(self, stage: str) -> None:
        write_if_changed(self.receipt(stage), self._text(stage))

    def arguments(self, stage: str) -> list[str]:
        """The arguments of `stapes` that run the stage."""
        at = defaultdict[str, Path](Path)  # a stage that the recipe skips has no path
        at |= {path.name: path for name in self.stages for path in self.outputs(name)}
        data, model = ("data", at["data"]), ("model", at["model"])
        optional = ("features", "cmvn", "vocab")
        learnt_from = [(name, self.outputs(name)[0]) for name in optional if name in self.stages]
        scored: list[tuple[str, Path | str]] = [("metric", self.recipe.metric)]
        for search, split in product(("", *self.recipe.decode.also), ("dev", "test")):
            hypotheses = self.results / hypothesis_file(split, search)
            scored += [("ref", at["data"] / f"{split}.jsonl"), ("hyp", hypotheses)]
        options: dict[str, list[tuple[str, Path | str]]] = {
            "prepare": [("source", self.corpus), ("out", at["data"])],
            "features": [data, ("out", at["features"])],
            "cmvn": [("features", at["features"]), ("out", at["cmvn.json"])],
            "vocab": [data, ("out", at["vocab"])],
            "train": [data, *learnt_from, ("runs", self.runs), ("out", at["train"])],
            "average": [("train", at["train"]), ("out", at["model"])],
            "export": [model, data, ("out", at["export"])],
            "decode": [model, data, ("out", self.results)],
            "score": [*scored, ("out", at["metrics.json"])],
            "report": [data, ("results", self.results), ("out", at["report.html"])],
        }
        chosen = [*options[stage], ("log", self.folder(stage) / "logs" / f"{stage}.log")]
        if STAGES[stage].sections:
            chosen.append(("recipe", self.settings_file(stage)))
        elif stage == "report":
            chosen.append(("about", self.settings_file(stage)))
        return [stage, *(f"--{flag}={value}" for flag, value in chosen)]

    def write_settings(self, stages: Iterable[str] = ()) -> None:
        for stage in stages or self.stages:
            write_if_changed(self.settings_file(stage), self._text(stage))

    def _text(self, stage: str) -> str:
        if stage not in self._texts:  # a plan asks for each several times, and YAML is slow
            self._texts[stage] = self._compose_text(stage)
        return self._texts[stage]

    def _compose_text(self, stage: str) -> str:
        """A stage's settings, under a digest of what it depends on and no engine can see."""
        unseen = [self.key(need) for need in self.stages[stage].needs if STAGES[need].shared]
        recipe = self.recipe
        unseen += map(file_digest, files_named(recipe, stage).values())
        if stage == "prepare":
            unseen.append(self._fingerprint)
        elif stage == "train":
            unseen.append(self._training_inputs)
        elif "decode" in STAGES[stage].sections:
            unseen += recipe.decode.file_digests()
        for key, name, mark in named_models(recipe):
            if key[0] in STAGES[stage].sections:
                other = self.others.get(key)
                unseen.append(
                    other.signature if other else content_digest(".".join(key), name, mark)
                )
        return f"# {digest(unseen)}\n{to_yaml(self._settings[stage])}"

    @cached_property
    def _fingerprint(self) -> str:
        settings = self.recipe.prepare
        others = [find_source(source) for source in (*settings.also.values(), *settings.more_text)]
        prints = [other.fingerprint(settings.for_other_corpus()) for other in others]
        return digest(self.source.fingerprint(settings), prints)

    @cached_property
    def _training_inputs(self) -> str:
        return digest(__version__, source_digest(), libraries_digest(self.recipe.augment))

    def lock(self) -> BaseFileLock:
        lock = FileLock(self.results / "settings" / "lock")
        if not acquire_now(lock):
            raise StapesError(
                f"{self.results}: another run is writing here. Wait for it, or set another name."
            )
        return lock

    def summary(self) -> str:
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
