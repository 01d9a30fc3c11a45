"""`stapes audit`: rank a corpus's utterances by how likely their labels are to be wrong."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from stapes.corpus.whole import read_whole
from stapes.curation.auditing import doubts
from stapes.curation.opinions import opinions_of
from stapes.errors import StapesError
from stapes.io.console import HEADLINE
from stapes.io.files import check_replaceable, replacing_folder, write_json_lines, write_text
from stapes.io.layout import AUDIT_CLIPS, AUDIT_PAGE, AUDIT_RANKING
from stapes.io.shards import WHOLE, Shard
from stapes.recipe import Recipe
from stapes.report.audit import CLIP_NAMES, SHOWN, Audited, render_audit, write_clips
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.overwriting import check_outputs, mark_as_result
from stapes.stages.recordings import HEARD, model_of

log = logging.getLogger(__name__)


@explaining_os_errors()
def audit(
    source: StrPath,
    out: StrPath,
    recipe: Recipe,
    *,
    search: Mapping[str, object] | None = None,
    shard: Shard | None = None,
    pool: StrPath | None = None,
    overwrite: bool = False,
) -> list[Audited] | None:
    """Have a model check every label of a corpus, and write the ranking and a page to review it.

    Args:
        source: A file or a folder in any format that `prepare` reads, or a known corpus's name.
        out: The folder for `audit.jsonl`, `audit.html` and the clips that it plays.
        recipe: Its `audit` section is used, `prepare.text.language`, and the settings of `prepare`
            that say how to read the source.
        search: Changes to the model's `decode` section, such as `{"beam": 4}`.
        shard: Only hear this share of the utterances. A call without it then ranks them all.
        pool: The folder that keeps what the model has heard. By default, `heard` in `out`.
        overwrite: Whether to replace files in `out` that were edited, or are not Stapes's.

    Returns:
        The lines of `audit.jsonl`, most doubtful first. None for a shard.

    Raises:
        StapesError: The model, the source or a setting cannot be used.
    """
    out, source, language = Path(out), os.fspath(source), recipe.prepare.text.language
    ranking, page, model = out / AUDIT_RANKING, out / AUDIT_PAGE, model_of(recipe, "audit")
    check_outputs([ranking, page], [source], overwrite)
    check_replaceable(out / AUDIT_CLIPS, [CLIP_NAMES])
    with TemporaryDirectory(prefix="stapes-") as captures:
        whole = read_whole(source, recipe.prepare, (), Path(captures), is_scored=False)
        utterances = whole.utterances
        if any(not utterance.audio or utterance.matrix is not None for utterance in utterances):
            raise StapesError(
                f"{source}: has no audio to check its texts by. Give a corpus with it."
            )
        own = (shard or WHOLE).pick(utterances)
        opinions = opinions_of(own, Path(pool or out / HEARD), model, language, search or {})
        if shard:
            return None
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
        with replacing_folder(out / AUDIT_CLIPS, [CLIP_NAMES]) as folder:
            clips = [f"{AUDIT_CLIPS}/{name}" for name in write_clips(shown, folder)]
    write_json_lines(ranking, rows)
    mark_as_result(ranking)
    write_text(page, render_audit(Path(source).name, rows, clips, language))
    mark_as_result(page)
    differing = sum(row["doubt"] > 0 for row in rows)
    message = "The model doubts %d of %d labels. Review them in %s."
    log.info(message, differing, len(rows), page, extra=HEADLINE)
    return rows
