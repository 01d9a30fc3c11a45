"""`stapes segment`: long recordings with loose transcripts become a corpus of utterances."""

import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

from stapes.corpus.formats.annotations import read_subtitles
from stapes.corpus.formats.sidecar import ENDINGS
from stapes.corpus.recordings import recordings_in, transcribed
from stapes.curation.hearing import Heard, Hearings
from stapes.errors import StapesError, some_of
from stapes.io.shards import Shard
from stapes.io.text_files import read_text
from stapes.recipe import Recipe
from stapes.recognition.transcript import LONGEST_TEXT
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.recordings import HEARD, Cutter, Recordings, Stretch, Summary, model_of
from stapes.text.unspoken import without_heading

log = logging.getLogger(__name__)


@explaining_os_errors()
def segment(
    source: StrPath,
    out: StrPath,
    recipe: Recipe,
    *,
    search: Mapping[str, object] | None = None,
    shard: Shard | None = None,
    pool: StrPath | None = None,
    overwrite: bool = False,
) -> Summary | None:
    """Cut recordings and their transcripts into utterances, and leave out what does not match.

    Args:
        source: A folder of recordings, or one. Those with `NAME.txt` or subtitles are cut.
        out: The folder for the manifest `segments.jsonl`, `account.jsonl` and `summary.json`.
        recipe: Its `segment` section is used, and `prepare.text.language`.
        search: Changes to the model's `decode` section, such as `{"beam": 4}`.
        shard: Only transcribe this share of the recordings. A call without it then cuts them all.
        pool: The folder that keeps what the model has heard. By default, `heard` in `out`.
        overwrite: Whether to replace files in `out` that were edited, or are not Stapes's.

    Returns:
        What `summary.json` holds, or None for a shard.

    Raises:
        StapesError: The model or a recording cannot be used, or nothing matches.
    """
    from stapes.curation.segmenting import stretches_of  # imported late, since it loads numba

    source, out, language = Path(source), Path(out), recipe.prepare.text.language
    transcripts, model = transcribed(source, language), model_of(recipe, "segment")
    if bare := [file.name for file in recordings_in(source) if file not in transcripts]:
        log.warning("These have no transcript, and are left to `label`: %s.", some_of(bare))
    hearings = Hearings(Path(pool or out / HEARD), model, language, search or {}, math.inf)

    def cutter_for(recording: Path) -> Cutter:
        text = _text_of(transcripts[recording])

        def cut(heard: Heard) -> Iterator[Stretch]:
            longest = recipe.segment.max_seconds
            found = stretches_of(text, heard.pieces(), heard.duration, language, longest)
            return (cast(Stretch, stretch._asdict()) for stretch in found)

        return cut

    return Recordings(source, [*transcripts], out, overwrite).cut(hearings, cutter_for, shard, {})


def _text_of(transcript: Path) -> str:
    """A transcript's text. Of subtitles, whose times are often off, only the text counts."""
    if transcript.name.endswith(ENDINGS):
        text = "\n".join(map(without_heading, read_text(transcript, LONGEST_TEXT).split("\n")))
    else:
        text = "\n".join(cue.text for cue in read_subtitles(transcript, ()))
    if not any(map(str.isalnum, text)):
        raise StapesError(f"{transcript}: has no words. Write them in it, or delete it.")
    return text
