"""An experiment's HTML report, `report.html`."""

import math
from pathlib import Path

from markupsafe import Markup

from stapes.config.assignments import to_yaml
from stapes.corpus.manifest import Manifest, read_split
from stapes.export.layout import RECORD, SPEED
from stapes.io.files import read_json, write_text
from stapes.io.layout import AUDIT, AUDIT_PAGE, TEACHER, hypothesis_file
from stapes.recipe.stored import TUNED
from stapes.report.breakdown import breakdowns, by_familiarity
from stapes.report.curves import draw_curves, draw_pictures
from stapes.report.data import data_section
from stapes.report.diagnosis import Diagnosis
from stapes.report.experiment import Reported, scores_with_test
from stapes.report.fine_tuning import changes, conclusion, search_remark
from stapes.report.players import ClipFolder
from stapes.report.privacy import portable_value, shareable_templates
from stapes.report.runs import Scores
from stapes.scoring import audio
from stapes.scoring.bleu import read_pairs
from stapes.scoring.comparison import Comparison
from stapes.scoring.details import confusions
from stapes.scoring.metrics import AUDIO_TITLES, OF_AUDIO, kind_of, remarks
from stapes.scoring.normalisation import normaliser
from stapes.scoring.perplexity import read_scores
from stapes.scoring.recordings import read_recordings
from stapes.scoring.rules import Rules
from stapes.scoring.transcripts import read_transcripts

MAX_EXAMPLES = 20  # rows in each table of examples
MAX_AUDIO_EXAMPLES = 8  # rows in the table of generated audio
EXPORT_NEEDS = {"checked_utterances?": int, "formats": {"*": {"path": str, "bytes": int}}}
SPEED_NEEDS = {"real_time_factors": dict[str, float]}


def write_page(page: Path, experiment: Reported, diagnoses: list[Diagnosis]) -> None:
    """Write an experiment's report, and beside it a folder of the audio clips that it plays."""
    results, data, metrics = experiment.results, experiment.data, experiment.metrics
    training, provenance, clips = experiment.training, experiment.provenance, ClipFolder(page)
    kind, starting_model = kind_of(metrics["test"]), provenance.get("starting_model", {})
    export, speed = results / "export" / RECORD, results / "export" / SPEED
    speeds = read_json(speed, needs=SPEED_NEEDS)["real_time_factors"] if speed.exists() else {}
    template = shareable_templates().get_template(f"{'audio' if kind in OF_AUDIO else kind}.html")
    text = template.render(
        kind=kind,
        name=experiment.name,
        corpus_name=experiment.corpus_name,
        mixed=experiment.mixed,
        resolved=training.record.get("resolved", {}),
        metrics=metrics,
        diagnoses=diagnoses,
        changes=(found := changes(results, data, metrics)),
        conclusion=conclusion(found, starting_model.get("is_the_bundle", False)) if found else "",
        beside_teacher=changes(results, data, metrics, TEACHER),
        teacher=experiment.settings.get("label.teacher"),
        audit=f"{AUDIT}/{AUDIT_PAGE}" if experiment.is_audited else "",
        search_remark=search_remark(experiment.settings),
        remarks={name: remarks(metrics[name]) for name in ("test", "dev") if name in metrics},
        training=training.record,
        steering=training.steering_in_words(),
        curves=Markup(draw_curves(training.history)),
        epochs_trained=training.history[-1].epochs_done,
        starting_model=starting_model,
        tuned=provenance.get(TUNED),
        averaged=provenance["epochs"],
        command=experiment.command,
        recipe=to_yaml({name: portable_value(part) for name, part in experiment.recipe.items()}),
        export=read_json(export, needs=EXPORT_NEEDS) if export.exists() else None,
        speeds=speeds,
        pictures=Markup(draw_pictures(training.record.get("pictures", {}))),
        **_examples(results, data, metrics["test"], clips),
        clip_folder=clips.path.name if clips.clips else "",
        **data_section(experiment.corpus, data, training.record["findings"]),
    )
    clips.save()
    write_text(page, text)


def write_clips(page: Path, results: Path, data: Path) -> None:
    """Write only the audio clips, for a report that already exists. See `write_page`."""
    _examples(results, data, scores_with_test(results)["test"], clips := ClipFolder(page))
    clips.save()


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
    worst = sorted(wrong, key=lambda item: -item[1].errors)[:MAX_EXAMPLES]
    # An utterance that came as a Kaldi feature matrix has no audio to play.
    utterances = list(Manifest(references))
    playable = {u.id: u.clip for u in utterances if u.matrix is None}
    normalise = normaliser(rules.normalisation.references, [u.text for u in utterances])
    taught = (normalise(u.text) for u in read_split(references.parent, "train"))
    return {
        "wrong": len(wrong),
        "worst": [(key, alignment, clips.add(playable.get(key))) for key, alignment in worst],
        "breakdowns": breakdowns(utterances, alignments),
        "familiarity": by_familiarity(taught, alignments),
        "confusions": confusions(alignments, MAX_EXAMPLES // 2),
    }


def _translation_examples(references: Path, hypotheses: Path, rules: Rules) -> dict[str, object]:
    sources = read_transcripts(references).texts
    pairs = read_pairs(references, hypotheses, rules)
    rows = [(sources[key], reference, hypothesis) for key, (reference, hypothesis) in pairs.items()]
    return {"examples": rows[:: math.ceil(len(rows) / MAX_EXAMPLES)]}


def _lm_examples(references: Path, scores: Path) -> dict[str, object]:
    texts = read_transcripts(references).texts
    rows = [(-score / count, texts[key]) for key, (score, count, *_) in read_scores(scores).items()]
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
