"""`stapes label`: a teacher model transcribes recordings, which become a model-labelled corpus."""

import os
from collections.abc import Iterator
from pathlib import Path

from stapes.curation.hearing import Heard
from stapes.curation.labelling import confidence_of, fate_of
from stapes.io.shards import Shard
from stapes.stages import Overrides, StrPath, explaining_os_errors
from stapes.stages.recordings import MAX_SECONDS, Recordings, Stretch, Summary, hearings_for

MIN_CONFIDENCE = 0.4


class _Labelled(Stretch):
    confidence: float


@explaining_os_errors()
def label(
    model: StrPath,
    source: StrPath,
    out: StrPath,
    *,
    max_seconds: float = MAX_SECONDS,
    min_confidence: float = MIN_CONFIDENCE,
    settings: Overrides = (),
    shard: Shard | None = None,
    overwrite: bool = False,
) -> Summary | None:
    """Transcribe recordings, and keep the utterances that are fit to train on.

    Args:
        model: The teacher: any ASR model that gives word times, as for `stapes.load`.
        source: A folder of recordings, or one.
        out: The folder for the manifest `segments.jsonl`, `account.jsonl` and `summary.json`.
        max_seconds: The longest utterance.
        min_confidence: The lowest geometric mean of an utterance's word confidences.
        settings: `prepare.text.language`, and changes to the model's `decode`.
        shard: Only transcribe this share of the recordings. A call without it then filters all.
        overwrite: Whether to replace files in `out` that were edited, or are not Stapes's.

    Returns:
        What `summary.json` holds, or None for a shard.

    Raises:
        StapesError: The model or a recording cannot be used, or nothing passes the filters.
    """
    hearings = hearings_for(model, Path(out), settings, max_seconds)

    def cut(heard: Heard) -> Iterator[Stretch]:
        now = 0.0
        for piece in heard.pieces():
            start, end = round(piece.start, 3), round(piece.end, 3)
            if start > now:
                yield Stretch(fate="no speech", start=now, end=start, text="", words=0)
            yield _Labelled(
                fate=fate_of(piece, hearings.language, min_confidence),
                start=start,
                end=(now := end),
                text=piece.text,
                words=len(piece.words),
                confidence=confidence_of(piece.words),
            )
        if (end := round(heard.duration, 3)) > now:
            yield Stretch(fate="no speech", start=now, end=end, text="", words=0)

    # The end of a path names the teacher, and says nothing of this machine.
    teacher = "/".join(Path(os.path.normpath(model)).parts[-2:]).lstrip("/")
    recordings = Recordings(Path(source), Path(out), overwrite)
    return recordings.cut(hearings, lambda _: cut, shard, {"labelled_by_model": teacher})
