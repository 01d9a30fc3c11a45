"""`stapes segment`: long recordings with loose transcripts become a corpus of utterances."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from stapes.corpus.formats.annotations import read_subtitles
from stapes.corpus.formats.sidecar import transcript_of
from stapes.corpus.formats.timed_labels import subtitles_of
from stapes.curation.hearing import Heard
from stapes.errors import StapesError
from stapes.io.shards import Shard
from stapes.io.text_files import read_text
from stapes.recognition.transcript import LONGEST_TEXT
from stapes.stages import Overrides, StrPath, explaining_os_errors
from stapes.stages.recordings import MAX_SECONDS, Cutter, Recordings, Stretch, Summary, hearings_for
from stapes.text.unspoken import without_heading


@explaining_os_errors()
def segment(
    model: StrPath,
    source: StrPath,
    out: StrPath,
    *,
    max_seconds: float = MAX_SECONDS,
    settings: Overrides = (),
    shard: Shard | None = None,
    overwrite: bool = False,
) -> Summary | None:
    """Cut recordings and their transcripts into utterances, and leave out what does not match.

    Args:
        model: Any ASR model that gives word times, as for `stapes.load`.
        source: A folder of recordings, or one. Each has `NAME.txt` or subtitles beside it.
        out: The folder for the manifest `segments.jsonl`, `account.jsonl` and `summary.json`.
        max_seconds: The longest utterance.
        settings: `prepare.text.language`, and changes to the model's `decode`.
        shard: Only transcribe this share of the recordings. A call without it then cuts them all.
        overwrite: Whether to replace files in `out` that were edited, or are not Stapes's.

    Returns:
        What `summary.json` holds, or None for a shard.

    Raises:
        StapesError: The model or a recording cannot be used, or nothing matches.
    """
    from stapes.curation.segmenting import stretches_of  # imported late, since it loads numba

    hearings = hearings_for(model, Path(out), settings, math.inf)

    def cutter_for(recording: Path) -> Cutter:
        text = _text_beside(recording, hearings.language)

        def cut(heard: Heard) -> Iterator[Stretch]:
            found = stretches_of(
                text, heard.pieces(), heard.duration, hearings.language, max_seconds
            )
            return (cast(Stretch, stretch._asdict()) for stretch in found)

        return cut

    return Recordings(Path(source), Path(out), overwrite).cut(hearings, cutter_for, shard, {})


def _text_beside(recording: Path, language: str) -> str:
    """A recording's transcript. Of subtitles, whose times are often off, only the text counts."""
    if file := transcript_of(recording):
        lines = read_text(Path(file), LONGEST_TEXT).split("\n")
        text = "\n".join(map(without_heading, lines))
    elif path := subtitles_of(recording, language):
        text = "\n".join(cue.text for cue in read_subtitles(path, ()))
    else:
        raise StapesError(
            f"{recording}: has no transcript. Add {recording.stem}.txt, or use `stapes label`."
        )
    if not any(map(str.isalnum, text)):
        raise StapesError(f"{recording}: its transcript has no words. Write them in it.")
    return text
