"""Finished experiments, as a comparison sees them."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Self

from stapes.assignments import Tree, read_assignments
from stapes.bundle_files import RECIPE
from stapes.config import former_mark, leaves
from stapes.corpus.manifest import read_split
from stapes.digests import digest, digest_each
from stapes.errors import StapesError
from stapes.files import read_json
from stapes.pipeline.about import About
from stapes.pipeline.graph import STAGES
from stapes.pipeline.stored import load_stored
from stapes.scoring.metrics import SUMMARIES, kind_of
from stapes.scoring.normalisation import normaliser
from stapes.scoring.rules import Rules
from stapes.training.config import HOW_TO_RUN
from stapes.training.runs import Training

METRICS, SEED = "metrics.json", "train.seed"
TRAINED = ("features", *STAGES["train"].sections)  # the sections that a run stores


@dataclass(frozen=True)
class Run:
    folder: Path
    data: Path
    metrics: dict[str, Any]
    minutes: float  # of training
    settings: dict[str, Any]  # by dotted key, with the digests of its data and its code

    @classmethod
    def load(cls, folder: Path) -> Self:
        metrics, training = read_metrics(folder), Training.load(folder / "train")
        receipt = folder / "settings" / "report.yaml"  # unless its stages were run one by one
        about = About.load(receipt) if receipt.exists() else None
        data, tree = folder / (about.data if about else "data"), run_settings(folder, about)
        # A setting that is newer than the run's description is no difference.
        unstated = {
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
            for key, value in (unstated | dict(flattened(tree))).items()
            if not key.startswith(("export.", *(f"train.{name}" for name in HOW_TO_RUN)))
        }
        record = training.record
        settings["(training data)"] = record["inputs"]["train"][:8]
        settings["(code)"] = record["code"][-1][:8]
        if steering := training.steering_in_words():
            settings["(steering)"] = steering
        return cls(folder, data, metrics, training.history[-1].seconds / 60, settings)

    def score_name(self, split: str) -> str:
        """Where words are not set apart, as in Chinese, their error rate says little."""
        scores = self.metrics[split]
        if (kind := kind_of(scores)) == "wer" and scores["mixed_units"] > 1.5 * scores["words"]:
            return "mer"
        return "word_perplexity" if kind == "perplexity" else kind

    def subject(self, split: str) -> str:
        """Equal for runs whose scores on that split can be paired."""
        utterances, name = read_split(self.data, split), self.score_name(split)
        rules = Rules.of(self.metrics[split])
        scored = normaliser(rules.normalisation.references, [u.text for u in utterances])
        content = digest_each(
            f"{u.id} {u.checksum} {scored(u.text)}\t{scored(u.translation)}" for u in utterances
        )
        noise = [self.settings.get(f"decode.{name}") for name in ("noise", "snr_db", "seed")]
        return digest(
            content,
            name,
            rules.style,
            self.metrics[split].get("sample_rate"),
            noise if name == "si_sdr" else None,
        )


def read_metrics(results: Path) -> dict[str, Any]:
    """The scores of each set, by its name."""
    metrics = read_json(results / METRICS, needs={"*": {"utterances": int}})
    for name, scores in metrics.items():
        kind = next((kind for kind in SUMMARIES if kind in scores), "")
        if not scores.keys() >= {kind, f"{kind}_low", f"{kind}_high"}:
            raise StapesError(f"{results / METRICS}: has no score for {name}. Score it again.")
    return metrics


def run_settings(results: Path, about: About | None) -> Tree:
    """The settings that made these results. A kept run has the defaults of its own time."""
    inputs = results / "train" / "inputs"
    if about is None:  # what the bundle and the run stored is all that is known
        return _stored_sections(inputs) | _stored_sections(results / "model")
    tree, trained = deepcopy(about.settings), load_stored(inputs)
    values = trained.model_dump(mode="json")
    for leaf in leaves(trained):
        if former_mark(leaf.field) and leaf.key[0] in TRAINED and leaf.key[0] in tree:
            section = reduce(lambda inner, name: inner.setdefault(name, {}), leaf.key[:-1], tree)
            section[leaf.key[-1]] = reduce(getitem, leaf.key, values)
    return tree


def _stored_sections(folder: Path) -> Tree:
    recipe = load_stored(folder)
    stored = {assignment.key[0] for assignment in read_assignments(folder / RECIPE)}
    return recipe.model_dump(mode="json", include=stored)


def find_runs(paths: Sequence[Path]) -> list[Run]:
    folders: list[Path] = []
    for path in paths:
        inside = sorted(file.parent for file in path.glob(f"*/{METRICS}"))
        if not (found := [path] if (path / METRICS).is_file() else inside):
            raise StapesError(
                f"{path}: has no {METRICS}. Name finished experiments, such as exp/an4/rnnt, or "
                "their corpus's folder, exp/an4."
            )
        folders += found
    return [Run.load(own) for own in {own.resolve(): own for own in folders}.values()]


def by_seeds(runs: Sequence[Run]) -> list[list[Run]]:
    """Those that differ in their seed alone go together."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        same = digest(
            {key: own for key, own in run.settings.items() if key != SEED},
            list(map(run.subject, splits_of(runs))),
        )
        while any(own.settings[SEED] == run.settings[SEED] for own in groups.get(same, ())):
            same = digest(same)  # a copy is no further evidence
        groups.setdefault(same, []).append(run)
    return list(groups.values())


def splits_of(runs: Sequence[Run]) -> list[str]:
    return [split for split in ("dev", "test") if all(split in run.metrics for run in runs)]


def differences(run: Run, baseline: Run) -> dict[str, Any]:
    """Its own value of each setting that the baseline has otherwise."""
    theirs = baseline.settings
    found = {
        key: own for key, own in run.settings.items() if key not in theirs or theirs[key] != own
    }
    # A setting that only one has follows from a family or a type, which says enough.
    if any(key == "family" or key.endswith(".type") for key in found):
        return {key: own for key, own in found.items() if key in theirs}
    return found | dict.fromkeys(theirs.keys() - run.settings.keys())


def flattened(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting after its dotted key."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
