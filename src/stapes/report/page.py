"""Gathering an experiment's files into the page."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stapes.assignments import to_yaml
from stapes.bundle_files import INDEX
from stapes.corpus.manifest import Manifest, read_summary
from stapes.errors import StapesError
from stapes.files import read_json, write_text
from stapes.pipeline.about import About
from stapes.pipeline.graph import hypothesis_file
from stapes.report.curves import draw_curves, draw_pictures
from stapes.report.data import data_section
from stapes.report.players import ClipFolder
from stapes.report.privacy import portable_command, portable_name, portable_value
from stapes.report.runs import METRICS, flattened, read_metrics, run_settings
from stapes.scoring import audio
from stapes.scoring.bleu import read_pairs
from stapes.scoring.comparison import Comparison
from stapes.scoring.details import by_speaker, confusions
from stapes.scoring.metrics import AUDIO_TITLES, OF_AUDIO, kind_of, remarks
from stapes.scoring.perplexity import read_scores
from stapes.scoring.recordings import read_recordings
from stapes.scoring.rules import Rules
from stapes.scoring.transcripts import read_transcripts
from stapes.training.runs import Training

LISTED = 20  # rows in each list of examples
HEARD = 8  # in that of a model's own audio
EXPORT_NEEDS = {"checked_utterances?": int, "formats": {"*": {"path": str, "bytes": int}}}


def write_page(page: Path, results: Path, data: Path, about_file: Path | None) -> None:
    """Write the report of the experiment in `results`, and beside it the clips that it plays."""
    about = About.load(about_file) if about_file else None
    settings = run_settings(results, about)
    by_key = dict(flattened(settings))
    training, metrics, clips = Training.load(results / "train"), _metrics(results), ClipFolder(page)
    kind = kind_of(metrics["test"])
    bundle = read_json(results / "model" / INDEX, needs={"provenance": {"epochs": list}})
    export = results / "export" / "export.json"
    templates = Environment(
        loader=PackageLoader("stapes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=portable_value,  # of every value that a template shows
    )
    text = templates.get_template("audio.html" if kind in OF_AUDIO else f"{kind}.html").render(
        kind=kind,
        name=portable_name(results.absolute().name, by_key),
        corpus_name=_corpus_name(results, about),
        metrics=metrics,
        remarks={name: remarks(metrics[name]) for name in ("test", "dev") if name in metrics},
        training=training.record,
        steering=training.steering_in_words(),
        curves=Markup(draw_curves(training.history)),
        averaged=bundle["provenance"]["epochs"],
        command=about and portable_command(about.command, by_key),
        recipe=to_yaml({name: portable_value(section) for name, section in settings.items()}),
        export=read_json(export, needs=EXPORT_NEEDS) if export.exists() else None,
        pictures=Markup(draw_pictures(training.record.get("pictures", {}))),
        **_examples(results, data, metrics["test"], clips),
        clip_folder=clips.path.name if clips.clips else "",
        **data_section(read_summary(data), data, training.record["findings"]),
    )
    clips.save()
    write_text(page, text)


def write_clips(page: Path, results: Path, data: Path) -> None:
    """The clips alone, for a page that is already there."""
    _examples(results, data, _metrics(results)["test"], clips := ClipFolder(page))
    clips.save()


def _metrics(results: Path) -> dict[str, Any]:
    if "test" not in (metrics := read_metrics(results)):
        raise StapesError(f"{results / METRICS}: has no score of test.hyp. Score that into it.")
    return metrics


def _corpus_name(results: Path, about: About | None) -> str:
    """Stages that were run one by one may have their results anywhere, such as in a home folder."""
    return results.absolute().parent.name if about else ""


def _examples(
    results: Path, data: Path, scores: dict[str, Any], clips: ClipFolder
) -> dict[str, Any]:
    """What the template of this kind of score shows of the test set."""
    files = data / "test.jsonl", results / "test.hyp"
    match kind_of(scores):
        case "wer":
            return _errors(*files, Rules.of(scores), clips)
        case "bleu":
            return _translations(*files, Rules.of(scores))
        case "perplexity":
            return _surprises(*files)
    return _samples(*files, clips)


def _errors(references: Path, hypotheses: Path, rules: Rules, clips: ClipFolder) -> dict[str, Any]:
    comparison = Comparison(references, hypotheses, rules)
    alignments = comparison.alignments("mixed")  # words, but for Chinese and Japanese
    wrong = [(key, alignment) for key, alignment in alignments.items() if alignment.errors]
    speakers = by_speaker(alignments, comparison.references.speakers)
    worst = sorted(wrong, key=lambda item: -item[1].errors)[:LISTED]
    audible = {u.id: u.clip for u in Manifest(references) if u.matrix is None}
    return {
        "wrong": len(wrong),
        "worst": [(key, alignment, clips.add(audible.get(key))) for key, alignment in worst],
        "speakers": sorted(speakers.items(), key=lambda item: -item[1].rate)[:LISTED],
        "confusions": confusions(alignments, LISTED // 2),
    }


def _translations(references: Path, hypotheses: Path, rules: Rules) -> dict[str, Any]:
    sources = read_transcripts(references).texts
    rows = [(sources[key], *two) for key, two in read_pairs(references, hypotheses, rules).items()]
    return {"examples": rows[:: math.ceil(len(rows) / LISTED)]}


def _surprises(references: Path, scores: Path) -> dict[str, Any]:
    texts = read_transcripts(references).texts
    rows = [(-score / count, texts[key]) for key, (score, count, _) in read_scores(scores).items()]
    return {"examples": sorted(rows, reverse=True)[:LISTED]}


def _samples(references: Path, hypotheses: Path, clips: ClipFolder) -> dict[str, Any]:
    pairs, rows = audio.read_pairs(references, hypotheses), []
    listings = sorted(hypotheses.parent.glob(hypothesis_file("test", "*")))
    others = {file.stem.removeprefix("test-"): read_recordings(file) for file in listings}
    for key, (said, made) in list(pairs.items())[:: math.ceil(len(pairs) / HEARD)]:
        columns = {
            "Recording": said.clip,
            **({"With noise": made.input} if made.input else {}),
            "Model": made.clip,
        }
        columns |= {name: recordings[key].clip for name, recordings in others.items()}
        players = {name: clips.add(clip) for name, clip in columns.items()}
        rows.append({"id": key, "text": said.text, "heard": made.heard, "audio": players})
    return {"examples": rows, "titles": AUDIO_TITLES}
