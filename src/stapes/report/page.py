"""An experiment's HTML report, `report.html`."""

import math
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stapes.config.assignments import flattened, to_yaml
from stapes.corpus.manifest import Manifest, read_summary
from stapes.errors import StapesError
from stapes.io.files import read_json, write_text
from stapes.io.layout import INDEX, hypothesis_file
from stapes.io.records import Lineage
from stapes.recipe.stored import TUNED
from stapes.report.about import About
from stapes.report.curves import draw_curves, draw_pictures
from stapes.report.data import data_section
from stapes.report.fine_tuning import changes, conclusion, search_remark
from stapes.report.players import ClipFolder
from stapes.report.privacy import portable_command, portable_name, portable_value
from stapes.report.runs import (
    METRICS,
    SCORED_BY,
    Scores,
    lineage_of,
    made_otherwise,
    read_metrics,
    run_settings,
)
from stapes.scoring import audio
from stapes.scoring.bleu import read_pairs
from stapes.scoring.comparison import Comparison
from stapes.scoring.details import by_speaker, confusions
from stapes.scoring.metrics import AUDIO_TITLES, OF_AUDIO, kind_of, remarks
from stapes.scoring.perplexity import read_scores
from stapes.scoring.recordings import read_recordings
from stapes.scoring.rules import Rules
from stapes.scoring.transcripts import read_transcripts
from stapes.training.run_folder import Training

MAX_EXAMPLES = 20  # rows in each table of examples
MAX_AUDIO_EXAMPLES = 8  # rows in the table of generated audio
EXPORT_NEEDS = {"checked_utterances?": int, "formats": {"*": {"path": str, "bytes": int}}}


def write_page(page: Path, results: Path, data: Path, about_file: Path | None) -> None:
    """Write an experiment's report, and beside it a folder of the audio clips that it plays.

    Args:
        page: The HTML file to write.
        results: The experiment's results folder, which holds `train/`, `model/`, `test.hyp` and
            `metrics.json`.
        data: The folder of its manifests.
        about_file: The pipeline's description of the experiment, or None if its stages were run
            one by one. Without it, the report gives no command that reproduces the experiment.
    """
    about = About.load(about_file) if about_file else None
    lineage = lineage_of(results, (*SCORED_BY, "export"))
    recorded = lineage or about
    settings = run_settings(results, dict(recorded.settings) if recorded else None)
    flat_settings = dict(flattened(settings))
    training, metrics, clips = Training.load(results / "train"), _metrics(results), ClipFolder(page)
    kind = kind_of(metrics["test"])
    bundle = read_json(results / "model" / INDEX, needs={"provenance": {"epochs": list}})
    starting_model = bundle["provenance"].get("starting_model", {})
    export = results / "export" / "export.json"
    templates = Environment(
        loader=PackageLoader("stapes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=portable_value,  # applied to every value that a template prints
    )
    text = templates.get_template("audio.html" if kind in OF_AUDIO else f"{kind}.html").render(
        kind=kind,
        name=portable_name((about and about.name) or results.absolute().name, flat_settings),
        corpus_name=about.corpus if about else "",
        mixed=lineage.mixed if lineage else [],
        resolved=training.record.get("resolved", {}),
        metrics=metrics,
        changes=(found := changes(results, data, metrics)),
        conclusion=conclusion(found, starting_model.get("is_the_bundle", False)) if found else "",
        search_remark=search_remark(flat_settings),
        remarks={name: remarks(metrics[name]) for name in ("test", "dev") if name in metrics},
        training=training.record,
        steering=training.steering_in_words(),
        curves=Markup(draw_curves(training.history)),
        epochs_trained=training.history[-1].epochs_done,
        starting_model=starting_model,
        tuned=bundle["provenance"].get(TUNED),
        averaged=bundle["provenance"]["epochs"],
        command=portable_command(_command(about, lineage), flat_settings),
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
    """Write only the audio clips, for a report that already exists. See `write_page`."""
    _examples(results, data, _metrics(results)["test"], clips := ClipFolder(page))
    clips.save()


def _metrics(results: Path) -> dict[str, Scores]:
    if "test" not in (metrics := read_metrics(results)):
        raise StapesError(f"{results / METRICS}: has no score of test.hyp. Score that into it.")
    return metrics


def _command(about: About | None, lineage: Lineage | None) -> str:
    """The command that reproduces the results. Empty if it would ask for other settings."""
    if not about or (lineage and made_otherwise(lineage, about.settings)):
        return ""
    return about.command


def _examples(results: Path, data: Path, scores: Scores, clips: ClipFolder) -> dict[str, object]:
    """The template variables that show examples from the test set, for this kind of metric."""
    files = data / "test.jsonl", results / "test.hyp"
    match kind_of(scores):
        case "wer":
            return _asr_examples(*files, Rules.of(scores), clips)
        case "bleu":
            return _translation_examples(*files, Rules.of(scores))
        case "perplexity":
            return _lm_examples(*files)
    return _audio_examples(*files, clips)


def _asr_examples(
    references: Path, hypotheses: Path, rules: Rules, clips: ClipFolder
) -> dict[str, object]:
    comparison = Comparison(references, hypotheses, rules)
    alignments = comparison.alignments("mixed")  # words, but characters in Chinese and Japanese
    wrong = [(key, alignment) for key, alignment in alignments.items() if alignment.errors]
    speakers = by_speaker(alignments, comparison.references.speakers)
    worst = sorted(wrong, key=lambda item: -item[1].errors)[:MAX_EXAMPLES]
    # An utterance that came as a Kaldi feature matrix has no audio to play.
    playable = {u.id: u.clip for u in Manifest(references) if u.matrix is None}
    return {
        "wrong": len(wrong),
        "worst": [(key, alignment, clips.add(playable.get(key))) for key, alignment in worst],
        "speakers": sorted(speakers.items(), key=lambda item: -item[1].rate)[:MAX_EXAMPLES],
        "confusions": confusions(alignments, MAX_EXAMPLES // 2),
    }


def _translation_examples(references: Path, hypotheses: Path, rules: Rules) -> dict[str, object]:
    sources = read_transcripts(references).texts
    pairs = read_pairs(references, hypotheses, rules)
    rows = [(sources[key], reference, hypothesis) for key, (reference, hypothesis) in pairs.items()]
    return {"examples": rows[:: math.ceil(len(rows) / MAX_EXAMPLES)]}


def _lm_examples(references: Path, scores: Path) -> dict[str, object]:
    texts = read_transcripts(references).texts
    rows = [(-score / count, texts[key]) for key, (score, count, _) in read_scores(scores).items()]
    return {"examples": sorted(rows, reverse=True)[:MAX_EXAMPLES]}


def _audio_examples(references: Path, hypotheses: Path, clips: ClipFolder) -> dict[str, object]:
    pairs, rows = audio.read_pairs(references, hypotheses), []
    listings = sorted(hypotheses.parent.glob(hypothesis_file("test", "*")))
    other_searches = {file.stem.removeprefix("test-"): read_recordings(file) for file in listings}
    stride = math.ceil(len(pairs) / MAX_AUDIO_EXAMPLES)
    for key, (reference, generated) in list(pairs.items())[::stride]:
        columns = {"Recording": reference.clip}
        if generated.input:
            columns["With noise"] = generated.input
        columns["Model"] = generated.clip
        columns |= {name: recordings[key].clip for name, recordings in other_searches.items()}
        players = {name: clips.add(clip) for name, clip in columns.items()}
        rows.append(
            {"id": key, "text": reference.text, "asr_text": generated.heard, "audio": players}
        )
    return {"examples": rows, "titles": AUDIO_TITLES}
