"""The `vocab` stage: a tokenizer, learnt from the training transcripts."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from stapes.corpus.manifest import read_split, require_transcripts
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.recipe import Recipe
from stapes.recipe.origin import FILE as ORIGIN
from stapes.recipe.origin import origin_of, transcripts_digest, write_origin
from stapes.recipe.resolved import Resolved
from stapes.recipe.sections import SECTIONS
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.resolve import decide
from stapes.text.config import OTHERS
from stapes.text.vocabulary import INDEX, PIECE_MODEL, TABLE, Vocabulary

log = logging.getLogger(__name__)


@explaining_os_errors()
def vocab(
    data: StrPath, out: StrPath, recipe: Recipe, *, resolved: StrPath | None = None
) -> Vocabulary:
    """Train the tokenizer on the training transcripts, or load the one that the recipe names.

    Args:
        data: The output of `prepare`.
        out: The folder for the token table and any SentencePiece model.
        recipe: Its `vocab` section is used.
        resolved: The output of `resolve`, which has the sizes that are `auto`. If it is None or
            empty, they are decided here, in the same way.

    Returns:
        The tokenizer. Its `others` are those of a translator's source text or of auxiliary tasks.

    Raises:
        StapesError: If the corpus has no transcripts, if the settings do not suit them, or if
            `resolved` was made from other data or settings.
    """
    data, out = Path(data), Path(out)
    recipe.refuse_idle(SECTIONS["vocab"])
    if recipe.vocab.type != "none":
        require_transcripts(data)
    if resolved:
        decided = Resolved.load_for(Path(resolved), data, recipe, "vocab")
    else:
        decided = decide(data, recipe)
    sized = decided.applied_to(recipe).vocab
    vocabulary = learn_vocabularies(read_split(data, "train"), recipe.vocab, sized)
    _remove_unused(out, vocabulary)
    vocabulary.save(out)
    write_origin(out, origin_of(recipe, "vocab", vocabulary.digest, transcripts_digest(data)))
    others = (f"; {name}: {other.describe()}" for name, other in vocabulary.others.items())
    log.info("Vocabulary: %s%s", vocabulary.describe(), "".join(others))
    return vocabulary


def _remove_unused(out: Path, vocabulary: Vocabulary) -> None:
    """Remove the files of any auxiliary vocabulary that an earlier run wrote and this one lacks."""
    for folder in (out / name for name in OTHERS if name not in vocabulary.others):
        if os.path.lexists(out / ORIGIN) and os.path.lexists(folder / INDEX):
            for name in (PIECE_MODEL, TABLE, INDEX):
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # the user has files of their own in it
                folder.rmdir()
