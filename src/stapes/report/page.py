"""Gathering an experiment's files into the page."""

import math
from pathlib import Path
from typing import Any

from stapes.assignments import to_yaml
from stapes.bundle_files import INDEX, RECIPE
from stapes.corpus.manifest import Manifest, read_summary
from stapes.files import read_json
from stapes.pipeline.about import About
from stapes.pipeline.graph import hypothesis_file
from stapes.report.curves import draw_curves, draw_pictures
from stapes.report.data import data_section, fill
from stapes.report.players import playable
from stapes.scoring import audio
from stapes.scoring.bleu import read_pairs
from stapes.scoring.comparison import Comparison
from stapes.scoring.details import by_speaker, confusions
from stapes.scoring.metrics import AUDIO_TITLES, OF_AUDIO, kind_of
from stapes.scoring.perplexity import read_scores
from stapes.scoring.recordings import read_recordings
from stapes.scoring.transcripts import read_transcripts
from stapes.text_files import read_text
from stapes.training.runs import Training

LISTED = 20  # rows in each list of examples
HEARD = 8  # in that of a model's own audio


def render(results: Path, data: Path, about_file: Path | None) -> str:
    about = About.load(about_file) if about_file else None
    training = Training.load(results / "train")
    metrics = read_json(results / "metrics.json")
    kind = kind_of(next(iter(metrics.values())))
    template = "audio" if kind in OF_AUDIO else kind
    examples = {"wer": _errors, "bleu": _translations, "perplexity": _surprises, "audio": _samples}[
        template
    ]
    export = results / "export" / "export.json"
    return fill(
        f"{template}.html",
        kind=kind,
        name=results.absolute().name,
        corpus_name=results.absolute().parent.name,
        metrics=metrics,
        training=training.record,
        curves=draw_curves(training.history),
        averaged=read_json(results / "model" / INDEX)["provenance"]["epochs"],
        command=about and about.command,
        recipe=to_yaml(about.settings) if about else read_text(results / "model" / RECIPE),
        export=read_json(export) if export.exists() else None,
        pictures=draw_pictures(training.record.get("pictures", {})),
        **examples(data / "test.jsonl", results / "test.hyp"),
        **data_section(read_summary(data), data, training.record["findings"]),
    )


def _errors(references: Path, hypotheses: Path) -> dict[str, Any]:
    comparison = Comparison(references, hypotheses)
    alignments = comparison.alignments("mixed")  # words, but for Chinese and Japanese
    wrong = [(key, alignment) for key, alignment in alignments.items() if alignment.errors]
    speakers = by_speaker(alignments, comparison.references.speakers)
    worst = sorted(wrong, key=lambda item: -item[1].errors)[:LISTED]
    clips = {u.id: u.clip for u in Manifest(references) if u.matrix is None}
    return {
        "wrong": len(wrong),
        "worst": [(key, alignment, playable(clips.get(key))) for key, alignment in worst],
        "speakers": sorted(speakers.items(), key=lambda item: -item[1].rate)[:LISTED],
        "confusions": confusions(alignments, LISTED // 2),
    }


def _translations(references: Path, hypotheses: Path) -> dict[str, Any]:
    sources = read_transcripts(references).texts
    rows = [(sources[key], *two) for key, two in read_pairs(references, hypotheses).items()]
    return {"examples": rows[:: math.ceil(len(rows) / LISTED)]}


def _surprises(references: Path, scores: Path) -> dict[str, Any]:
    texts = read_transcripts(references).texts
    rows = [(-score / count, texts[key]) for key, (score, count, _) in read_scores(scores).items()]
    return {"examples": sorted(rows, reverse=True)[:LISTED]}


def _samples(references: Path, hypotheses: Path) -> dict[str, Any]:
    pairs, rows = audio.read_pairs(references, hypotheses), []
    listings = sorted(hypotheses.parent.glob(hypothesis_file("test", "*")))
    others = {file.stem.removeprefix("test-"): read_recordings(file) for file in listings}
    for key, (said, made) in list(pairs.items())[:: math.ceil(len(pairs) / HEARD)]:
        clips = {
            "Recording": said.clip,
            **({"With noise": made.input} if made.input else {}),
            "Model": made.clip,
        }
        clips |= {name: own[key].clip for name, own in others.items()}
        players = {name: playable(clip) for name, clip in clips.items()}
        rows.append({"id": key, "text": said.text, "heard": made.heard, "audio": players})
    return {"examples": rows, "titles": AUDIO_TITLES}
