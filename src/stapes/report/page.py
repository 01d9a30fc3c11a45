"""Gathering an experiment's files into the page."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from stapes.corpus.manifest import SUMMARY
from stapes.files import read_json, read_json_lines, read_text
from stapes.report.curves import draw_curves
from stapes.scoring.transcripts import read_transcripts
from stapes.scoring.wer import align_all
from stapes.training.runs import Training

LISTED = 20  # rows in each list of examples


def render(results: Path, data: Path) -> str:
    training = Training.load(results / "train")
    references, hypotheses = data / "test.jsonl", results / "test.hyp"
    alignments = align_all(read_transcripts(references), read_transcripts(hypotheses))
    wrong = [(key, alignment) for key, alignment in alignments.items() if alignment.errors]
    export = results / "export" / "export.json"
    templates = Environment(
        loader=PackageLoader("stapes.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(
        name=results.absolute().name,
        corpus_name=results.absolute().parent.name,
        metrics=read_json(results / "metrics.json"),
        training=training.record,
        curves=draw_curves(training.history),
        averaged=read_json(results / "model" / "bundle.json")["provenance"]["epochs"],
        recipe=read_text(results / "model" / "recipe.yaml"),
        export=read_json(export) if export.exists() else None,
        corpus=read_json(data / SUMMARY),
        rejected=read_json_lines(data / "rejected.jsonl")[:LISTED],
        wrong=len(wrong),
        worst=sorted(wrong, key=lambda item: -item[1].errors)[:LISTED],
    )
