"""`stapes audit`: rank a corpus's utterances by how likely their labels are to be wrong."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from stapes.config.assignments import parse_overrides
from stapes.corpus.whole import read_whole
from stapes.curation.auditing import doubts, opinion_of
from stapes.curation.hearing import load_timing_model
from stapes.errors import StapesError
from stapes.io.console import track
from stapes.io.files import check_replaceable, replacing_folder, write_json_lines, write_text
from stapes.report.audit import CLIP_NAMES, SHOWN, Audited, render_audit, write_clips
from stapes.stages import Overrides, StrPath, as_overrides, explaining_os_errors
from stapes.stages.evaluate import split_settings
from stapes.stages.overwriting import check_outputs, mark_as_result

log = logging.getLogger(__name__)

RANKING, PAGE, CLIPS = "audit.jsonl", "audit.html", "audit-clips"
WHOLE_SECONDS = 30  # a clip up to this long is heard in one piece, as in training


@explaining_os_errors()
def audit(
    model: StrPath,
    source: StrPath,
    out: StrPath,
    *,
    settings: Overrides = (),
    overwrite: bool = False,
) -> list[Audited]:
    """Have a model check every label of a corpus, and write the ranking and a page to review it.

    Args:
        model: An ASR bundle that gives word times, or a published model.
        source: A file or a folder in any format that `prepare` reads, or a known corpus's name.
        out: The folder for `audit.jsonl`, `audit.html` and the clips that it plays.
        settings: Settings of `decode`, `prepare.text.language`, and those of `prepare` that say
            how to read the source.
        overwrite: Whether to replace files in `out` that were edited, or are not Stapes's.

    Returns:
        The lines of `audit.jsonl`, most doubtful first.

    Raises:
        StapesError: The model, the source or a setting cannot be used.
    """
    from stapes.recognition.inputs import input_of

    prepare, changes = split_settings(parse_overrides(as_overrides(settings), "--set"), "audit")
    out, source, language = Path(out), os.fspath(source), prepare.text.language
    check_outputs([out / RANKING, out / PAGE], [source], overwrite)
    check_replaceable(out / CLIPS, [CLIP_NAMES])
    transcriber = load_timing_model(os.fspath(model), language, changes)
    transcriber.require_bundle("an audit")
    transcriber.vad, transcriber.max_seconds = False, WHOLE_SECONDS
    with TemporaryDirectory(prefix="stapes-") as captures:
        utterances = read_whole(source, prepare, (), Path(captures), is_scored=False).utterances
        if any(not utterance.audio or utterance.matrix is not None for utterance in utterances):
            raise StapesError(
                f"{source}: has no audio to check its texts by. Give a corpus with it."
            )
        opinions = [
            opinion_of(transcriber, input_of(u, transcriber.sample_rate), u.text, language)
            for u in track(utterances, len(utterances), "Auditing")
        ]
        judged = zip(utterances, opinions, doubts(opinions), strict=True)
        ranked = sorted(judged, key=lambda each: -each[2])
        rows = [
            Audited(
                id=utterance.id,
                text=utterance.text,
                hypothesis=opinion.hypothesis,
                doubt=doubt,
                confidence=opinion.confidence,
            )
            for utterance, opinion, doubt in ranked
        ]
        shown = [utterance for utterance, _, doubt in ranked[:SHOWN] if doubt > 0]
        with replacing_folder(out / CLIPS, [CLIP_NAMES]) as folder:
            clips = [f"{CLIPS}/{name}" for name in write_clips(shown, folder)]
    write_json_lines(out / RANKING, rows)
    mark_as_result(out / RANKING)
    write_text(out / PAGE, render_audit(Path(source).name, rows, clips, language))
    mark_as_result(out / PAGE)
    differing = sum(row["doubt"] > 0 for row in rows)
    log.info(
        "The model doubts %d of %d labels. Review them in %s.", differing, len(rows), out / PAGE
    )
    return rows
