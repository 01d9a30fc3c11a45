"""Loading finished experiments, with their scores and settings, for reports and comparisons."""

import logging
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from stapes.config import former_mark, leaves
from stapes.config.assignments import Tree, flattened, read_assignments
from stapes.corpus.manifest import read_split, read_summary
from stapes.errors import StapesError, some_of
from stapes.io.digests import digest, digest_each, file_digest
from stapes.io.files import read_json
from stapes.io.layout import INDEX, PLAN, RECIPE, REFERENCES
from stapes.io.records import RECORDS, Lineage, StageRecord
from stapes.recipe import recipe_from
from stapes.recipe.sections import SECTIONS
from stapes.recipe.stored import load_stored
from stapes.report.about import FIRST_FILE, About
from stapes.scoring.metrics import SUMMARIES, compared_by
from stapes.scoring.normalisation import normaliser
from stapes.scoring.rules import Rules
from stapes.training.config import says_how_to_run
from stapes.training.history import ValidationPoint
from stapes.training.run_folder import Training

log = logging.getLogger(__name__)

METRICS = "metrics.json"
SEED, SHARE, TRAINING_DATA = "train.seed", "prepare.train_share", "(training data)"
# The sections of a recipe that a run folder stores.
TRAINING_SECTIONS = ("features", *SECTIONS["train"])
SCORED_BY = ("train", "bundle", "decode", "score")  # the stages behind a score
# For some stages, a small output that would differ if the stage had since been run by hand.
WITNESSES = {"train": "train/training.json", "bundle": f"model/{INDEX}", "decode": "test.hyp"}

Scores = dict[str, JsonValue]  # one split's entry in metrics.json


@dataclass(frozen=True)
class Run:
    """A finished experiment.

    Attributes:
        folder: Its results folder.
        data: The folder of its manifests.
        metrics: Its scores, by split.
        history: Its validations.
        utterances: The size of its training set.
        hours: The duration of that set; 0 for text.
        settings: The settings that can affect its scores, by dotted key. The keys
            `(training data)` and `(code)` hold digests, and `(steering)` any changes that were
            made through `control.yaml`.
        fitted: The keys of the settings that were `auto`, and so follow the training data.
    """

    folder: Path
    data: Path
    metrics: dict[str, Scores]
    history: list[ValidationPoint]
    utterances: int
    hours: float
    settings: dict[str, object]
    fitted: Collection[str] = ()

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a results folder. Raises `StapesError` if it is unfinished or damaged."""
        metrics, training = read_metrics(folder), Training.load(folder / "train")
        data, recorded = folder / REFERENCES, None
        if lineage := lineage_of(folder, SCORED_BY):
            if remade := [stage for stage in SCORED_BY if stage in lineage.mixed]:
                raise StapesError(
                    f"{folder}: {remade[0]} has run again since its scores were made. Finish the "
                    "experiment, or leave it out."
                )
            recorded = dict[str, object](lineage.settings)
        elif (folder / FIRST_FILE).exists() and not (folder / RECORDS).exists():
            about = About.load(folder / FIRST_FILE)
            data, recorded = folder / about.data, about.settings
        elif not data.is_dir():  # the stages were run one by one
            data = folder / "data"
        tree = run_settings(folder, recorded)
        # A setting that was added to Stapes after this run must not show as a difference.
        newer_defaults = {
            ".".join(leaf.key): leaf.field.default
            for leaf in leaves(load_stored(folder / "model"))
            if former_mark(leaf.field) and leaf.key[0] in tree
        }
        if not data.is_dir():
            raise StapesError(
                f"{folder}: is unfinished, or its manifests are not at {data}. Run it again."
            )
        settings = {
            key: value
            for key, value in (newer_defaults | dict(flattened(tree))).items()
            if not (key.startswith("export.") or says_how_to_run(key))
        }
        record = training.record
        settings[TRAINING_DATA] = record["inputs"]["train"][:8]
        settings["(code)"] = record["code"][-1][:8]
        if steering := training.steering_in_words():
            settings["(steering)"] = steering
        train = read_summary(data)["splits"]["train"]
        size = train["utterances"], train["seconds"] / 3600
        return cls(
            folder, data, metrics, training.history, *size, settings, _fitted(recorded or {})
        )

    def number(self, split: str, name: str) -> float:
        """A figure from the split's scores, such as `wer`, `wer_low` or `words`."""
        value = self.metrics[split].get(name)
        if not isinstance(value, int | float):
            raise StapesError(f"{self.folder / METRICS}: has no score for {split}. Score it again.")
        return value

    def score_name(self, split: str) -> str:
        """The metric to compare runs by on this split. See `compared_by`."""
        return compared_by(self.metrics[split])

    def pairing_key(self, split: str) -> str:
        """A digest that is equal for runs whose scores on this split allow a paired test.

        It covers the utterances, their normalised references, and how they were scored.
        """
        utterances, name = read_split(self.data, split), self.score_name(split)
        rules = Rules.of(self.metrics[split])
        normalise = normaliser(rules.normalisation.references, [u.text for u in utterances])
        content = digest_each(
            f"{u.id} {u.checksum} {normalise(u.text)}\t{normalise(u.translation)}"
            for u in utterances
        )
        noise = [self.settings.get(f"decode.{name}") for name in ("noise", "snr_db", "seed")]
        return digest(
            content,
            name,
            rules.style,
            self.metrics[split].get("sample_rate"),
            noise if name == "si_sdr" else None,
        )


def read_metrics(results: Path) -> dict[str, Scores]:
    """The scores of each split, from the `metrics.json` in a results folder."""
    metrics = read_json(results / METRICS, needs={"*": {"utterances": int}})
    for name, scores in metrics.items():
        kind = next((kind for kind in SUMMARIES if kind in scores), "")
        if not scores.keys() >= {kind, f"{kind}_low", f"{kind}_high"}:
            raise StapesError(f"{results / METRICS}: has no score for {name}. Score it again.")
    return metrics


def lineage_of(results: Path, stages: Sequence[str]) -> Lineage | None:
    """What the outputs of these stages descend from, by their records.

    Returns:
        None if the records do not describe the model and its hypotheses, as when one of those was
        made by hand.
    """
    records = {stage: StageRecord.find(results, stage) for stage in stages}
    for stage, witness in WITNESSES.items():
        record, file = records[stage], results / witness
        if record and file.is_file() and record.outputs.get(witness) != file_digest(file):
            return None
    if not (records["decode"] or records["score"]):  # an interrupted `decode` leaves no record
        return None
    return reduce(Lineage.joined, (record.handed_on for record in records.values() if record))


def made_otherwise(lineage: Lineage, asked: Tree) -> list[str]:
    """The sections or stages in which outputs of this lineage depart from the recipe `asked`."""
    # As a recipe, the lineage gains any settings that Stapes has gained since.
    made = recipe_from(lineage.settings).sections(*lineage.settings)
    return sorted({name for name in made if made[name] != asked.get(name)} | {*lineage.mixed})


def run_settings(results: Path, recorded: Tree | None) -> Tree:
    """The settings that produced these results.

    A training run may have been reused from an earlier version of Stapes. A setting whose default
    has changed since then, or that was `auto`, has the value that the run was trained with.

    Args:
        results: The results folder.
        recorded: The settings in its records, or None if there are none.
    """
    inputs = results / "train" / "inputs"
    if recorded is None:  # then only the sections stored in the run and the bundle are known
        return _stored_sections(inputs) | _stored_sections(results / "model")
    tree, trained = deepcopy(recorded), load_stored(inputs)
    values = trained.model_dump(mode="json")
    fitted = _fitted(recorded)
    for leaf in leaves(trained):
        may_differ = former_mark(leaf.field) or ".".join(leaf.key) in fitted
        if may_differ and leaf.key[0] in TRAINING_SECTIONS and leaf.key[0] in tree:
            section = tree
            for name in leaf.key[:-1]:
                inner = section.setdefault(name, {})
                assert isinstance(inner, dict)
                section = inner
            section[leaf.key[-1]] = reduce(getitem, leaf.key, values)
    return tree


def _fitted(recorded: Tree) -> list[str]:
    """The keys that training fitted to the corpus. The records have only placeholders for them."""
    keys = dict(flattened(recorded)).get("train.auto")
    return keys if isinstance(keys, list) else []


def _stored_sections(folder: Path) -> Tree:
    recipe = load_stored(folder)
    stored = {assignment.key[0] for assignment in read_assignments(folder / RECIPE)}
    return recipe.model_dump(mode="json", include=stored)


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Load each experiment once. A path is a results folder, or a folder of results folders."""
    folders: list[Path] = []
    for path in paths:
        inside = sorted(file.parent for file in path.glob(f"*/{METRICS}"))
        experiments = [path] if (path / METRICS).is_file() else inside
        if not experiments:
            raise StapesError(
                f"{path}: has no {METRICS}. Name finished experiments, such as exp/an4/rnnt, or "
                "their corpus's folder, exp/an4."
            )
        planned = {plan.parent for plan in path.glob(f"*/{PLAN}")} - {*experiments}
        if unscored := sorted(folder.name for folder in planned):
            log.warning("Left out, since they have no scores yet: %s", some_of(unscored, 10))
        folders += experiments
    distinct = {folder.resolve(): folder for folder in folders}
    return [Run.load(folder) for folder in distinct.values()]


def group_by_settings(runs: Sequence[Run]) -> list[list[Run]]:
    """Group together the runs that differ only in their seed."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        group_key = digest(
            {key: value for key, value in run.settings.items() if key != SEED},
            list(map(run.pairing_key, common_splits(runs))),
        )
        # A second run with the same seed is not independent evidence, so it starts another group.
        while any(
            other.settings[SEED] == run.settings[SEED] for other in groups.get(group_key, ())
        ):
            group_key = digest(group_key)
        groups.setdefault(group_key, []).append(run)
    return list(groups.values())


def common_splits(runs: Sequence[Run]) -> list[str]:
    """Those of `dev` and `test` that are scored in every run."""
    return [split for split in ("dev", "test") if all(split in run.metrics for run in runs)]


def differences(run: Run, baseline: Run) -> dict[str, object]:
    """The run's value of each setting that differs from the baseline's; None if it lacks one."""
    changed = {
        key: value
        for key, value in run.settings.items()
        if key not in baseline.settings or baseline.settings[key] != value
    }
    # Another family or type brings settings that only one run has. Naming it says enough.
    if any(key == "family" or key.endswith(".type") for key in changed):
        return {key: value for key, value in changed.items() if key in baseline.settings}
    return changed | dict.fromkeys(baseline.settings.keys() - run.settings.keys())
