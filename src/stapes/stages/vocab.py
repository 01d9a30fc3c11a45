"""The `vocab` stage: a tokenizer, learnt from the training transcripts."""

import logging
from pathlib import Path

from stapes.corpus.manifest import read_split, require_transcripts
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.recipe import Recipe
from stapes.recipe.origin import origin_of, transcripts_digest, write_origin
from stapes.recipe.sections import SECTIONS
from stapes.stages import StrPath, explaining_os_errors
from stapes.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@explaining_os_errors()
def vocab(data: StrPath, out: StrPath, recipe: Recipe) -> Vocabulary:
    """Train the tokenizer on the training transcripts, or load the one that the recipe names.

    Args:
        data: The output of `prepare`.
        out: The folder for the token table and any SentencePiece model.
        recipe: Its `vocab` section is used.

    Returns:
        The tokenizer. Its `others` are those of a translator's source text or of auxiliary tasks.

    Raises:
        StapesError: If the corpus has no transcripts, or the settings do not suit them.
    """
    data, out = Path(data), Path(out)
    recipe.refuse_idle(SECTIONS["vocab"])
    if recipe.vocab.type != "none":
        require_transcripts(data)
    vocabulary = learn_vocabularies(read_split(data, "train"), recipe.vocab)
    vocabulary.save(out)
    write_origin(out, origin_of(recipe, "vocab", vocabulary.digest, transcripts_digest(data)))
    others = (f"; {name}: {other.describe()}" for name, other in vocabulary.others.items())
    log.info("Vocabulary: %s%s", vocabulary.describe(), "".join(others))
    return vocabulary
