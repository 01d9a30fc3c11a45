"""`stapes label`: a teacher model transcribes recordings, which become a model-labelled corpus."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from stapes.corpus.recordings import recordings_in, untranscribed
from stapes.curation.hearing import Heard, Hearings
from stapes.curation.labelling import confidence_of, fate_of
from stapes.io.shards import Shard
from stapes.recipe import Recipe
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.recordings import HEARD, Recordings, Stretch, Summary, model_of


class _Labelled(Stretch):
    confidence: float


@explaining_os_errors()
def label(
    source: StrPath,
    out: StrPath,
    recipe: Recipe,
    *,
    only_untranscribed: bool = False,
    search: Mapping[str, object] | None = None,
    shard: Shard | None = None,
    pool: StrPath | None = None,
    overwrite: bool = False,
) -> Summary | None:
    """Transcribe recordings, and keep the utterances that are fit to train on.

    Args:
        source: A folder of recordings, or one.
        out: The folder for the manifest `segments.jsonl`, `account.jsonl` and `summary.json`.
        recipe: Its `label` section is used, and `prepare.text.language`.
        only_untranscribed: Leave the recordings that have a transcript to `segment`.
        search: Changes to the teacher's `decode` section, such as `{"beam": 4}`.
        shard: Only transcribe this share of the recordings. A call without it then filters all.
        pool: The folder that keeps what the teacher has heard. By default, `heard` in `out`.
        overwrite: Whether to replace files in `out` that were edited, or are not Stapes's.

    Returns:
        What `summary.json` holds, or None for a shard.

    Raises:
        StapesError: The model or a recording cannot be used, or nothing passes the filters.
    """
    source, out, language = Path(source), Path(out), recipe.prepare.text.language
    files = untranscribed(source, language) if only_untranscribed else recordings_in(source)
    model, longest = model_of(recipe, "label"), recipe.label.max_seconds
    hearings = Hearings(Path(pool or out / HEARD), model, language, search or {}, longest)

    def cut(heard: Heard) -> Iterator[Stretch]:
        now = 0.0
        for piece in heard.pieces():
            start, end = round(piece.start, 3), round(piece.end, 3)
            if start > now:
                yield Stretch(fate="no speech", start=now, end=start, text="", words=0)
            yield _Labelled(
                fate=fate_of(piece, language, recipe.label.min_confidence),
                start=start,
                end=(now := end),
                text=piece.text,
                words=len(piece.words),
                confidence=confidence_of(piece.words),
            )
        if (end := round(heard.duration, 3)) > now:
            yield Stretch(fate="no speech", start=now, end=end, text="", words=0)

    recordings = Recordings(source, files, out, overwrite)
    return recordings.cut(hearings, lambda _: cut, shard, {"labelled_by_model": _name_of(model)})


def _name_of(model: str) -> str:
    """A teacher's name, which says nothing of this machine: `whisper/model`, or a folder's own."""
    if not (path := Path(os.path.abspath(model))).exists():  # it is on the hub
        return model
    is_in_results = (path.parent / "train").is_dir()
    return f"{path.parent.name}/{path.name}" if is_in_results else path.name
