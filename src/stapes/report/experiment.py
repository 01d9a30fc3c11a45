"""A finished experiment, as its report and its model card describe it."""

from pathlib import Path

from stapes.config.assignments import flattened
from stapes.corpus.manifest import read_summary
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.io.layout import INDEX
from stapes.report.about import About
from stapes.report.privacy import portable_command, portable_name
from stapes.report.runs import (
    METRICS,
    SCORED_BY,
    Scores,
    lineage_of,
    made_otherwise,
    read_metrics,
    run_settings,
)
from stapes.training.run_folder import Training


class Reported:
    """What an experiment's folders say of it.

    Args:
        results: Its results folder, which holds `train/`, `model/`, `test.hyp` and `metrics.json`.
        data: The folder of its manifests.
        about: The pipeline's description of it, or None if its stages were run one by one.

    Attributes:
        name: Its name, without any private path.
        corpus_name: The name of its corpus; empty without `about`.
        command: The command that reproduces it. Empty without `about`, or if that command would
            ask for other settings than the results were made with.
        recipe: The settings that produced it.
        settings: The same, by dotted key.
        mixed: The stages of which more than one version went into it.
        is_audited: Whether its recipe has an audit.
        provenance: What its bundle records.
        corpus: The summary of its corpus.
    """

    def __init__(self, results: Path, data: Path, about: About | None) -> None:
        self.results, self.data = results, data
        lineage = lineage_of(results, (*SCORED_BY, "export"))
        recorded = lineage or about
        self.recipe = run_settings(results, dict(recorded.settings) if recorded else None)
        self.settings = dict(flattened(self.recipe))
        self.mixed = lineage.mixed if lineage else []
        self.training, self.metrics = Training.load(results / "train"), scores_with_test(results)
        bundle = read_json(results / "model" / INDEX, needs={"provenance": {"epochs": list}})
        self.provenance, self.corpus = bundle["provenance"], read_summary(data)
        name = (about and about.name) or results.absolute().name
        self.name, self.corpus_name = portable_name(name, self.settings), ""
        self.command, self.is_audited = "", bool(about and "audit" in about.settings)
        if about:
            self.corpus_name = about.corpus
            if not (lineage and made_otherwise(lineage, about.settings)):
                self.command = portable_command(about.command, self.settings)


def scores_with_test(results: Path) -> dict[str, Scores]:
    """A results folder's scores, by set. Raises StapesError if the test set has none."""
    if "test" not in (metrics := read_metrics(results)):
        raise StapesError(f"{results / METRICS}: has no score of test.hyp. Score that into it.")
    return metrics
