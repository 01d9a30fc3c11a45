"""Gathering an experiment's files into the page."""

from pathlib import Path

from stapes.corpus.manifest import read_summary
from stapes.files import read_json
from stapes.report.curves import draw_curves
from stapes.report.data import data_section, fill
from stapes.scoring.comparison import Comparison
from stapes.scoring.details import by_speaker, confusions
from stapes.text_files import read_text
from stapes.training.runs import Training

LISTED = 20  # rows in each list of examples


def render(results: Path, data: Path) -> str:
    training = Training.load(results / "train")
    comparison = Comparison(data / "test.jsonl", results / "test.hyp")
    alignments = comparison.alignments("mixed")  # words, but for Chinese and Japanese
    wrong = [(key, alignment) for key, alignment in alignments.items() if alignment.errors]
    speakers = by_speaker(alignments, comparison.references.speakers)
    export = results / "export" / "export.json"
    return fill(
        "page.html",
        name=results.absolute().name,
        corpus_name=results.absolute().parent.name,
        metrics=read_json(results / "metrics.json"),
        training=training.record,
        curves=draw_curves(training.history),
        averaged=read_json(results / "model" / "bundle.json")["provenance"]["epochs"],
        recipe=read_text(results / "model" / "recipe.yaml"),
        export=read_json(export) if export.exists() else None,
        wrong=len(wrong),
        worst=sorted(wrong, key=lambda item: -item[1].errors)[:LISTED],
        speakers=sorted(speakers.items(), key=lambda item: -item[1].rate)[:LISTED],
        confusions=confusions(alignments, LISTED // 2),
        **data_section(read_summary(data), data, training.record["findings"]),
    )
