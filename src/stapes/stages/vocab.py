"""The `vocab` stage: a tokenizer, learnt from the training transcripts."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from stapes.audio.store import INDEX as FEATURES_INDEX
from stapes.corpus.manifest import SUMMARY, read_split, require_transcripts
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.io.layout import INDEX as BUNDLE_INDEX
from stapes.io.project import ProjectPaths
from stapes.io.text_files import first_characters
from stapes.recipe import Recipe
from stapes.recipe.origin import FILE as ORIGIN
from stapes.recipe.origin import files_named, origin_of, transcripts_digest, write_origin
from stapes.recipe.resolved import Resolved
from stapes.recipe.sections import SECTIONS
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.resolve import decide
from stapes.text.config import OTHERS
from stapes.text.vocabulary import FILES, INDEX, INDEX_NEEDS, PIECE_MODEL, TABLE, Vocabulary

log = logging.getLogger(__name__)

TABLE_START = "<blank> 0\n<unk> 1\n"  # of every token table that this stage writes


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
        StapesError: If the corpus has no transcripts, if the settings do not suit them, if
            `resolved` was made from other data or settings, or if `out` holds a bundle or a
            tokenizer that this stage did not write.
    """
    data, out = Path(data), Path(out)
    recipe.refuse_idle(SECTIONS["vocab"])
    _refuse_others_files(out)
    if recipe.vocab.type != "none":
        require_transcripts(data)
    if resolved:
        decided = Resolved.load_for(Path(resolved), data, recipe, "vocab")
    else:
        decided = decide(data, recipe)
    sized = decided.applied_to(recipe).vocab
    vocabulary = learn_vocabularies(read_split(data, "train"), recipe.vocab, sized)
    origin = origin_of(recipe, "vocab", vocabulary.digest, transcripts_digest(data))
    _remove_unused(out, vocabulary)
    if not _is_of_another_stage(out):  # first, to mark even a half-written folder as this stage's
        write_origin(out, origin.adding(settings=origin.settings | _relative_paths(recipe)))
    vocabulary.save(out)
    others = (f"; {name}: {other.describe()}" for name, other in vocabulary.others.items())
    log.info("Vocabulary: %s%s", vocabulary.describe(), "".join(others))
    return vocabulary


def _refuse_others_files(out: Path) -> None:
    """Raise StapesError if a file would be replaced that this stage did not write."""
    if (out / BUNDLE_INDEX).exists():
        raise StapesError(f"{out}: is a bundle, whose tokenizer would be lost. Name a new folder.")
    present = [out / name for name in FILES if (out / name).exists()]
    if present and not _holds_vocabulary(out):
        raise StapesError(
            f"{present[0]}: was not written by vocab, and would be lost. Name a new folder."
        )


def _holds_vocabulary(out: Path) -> bool:
    """Whether the tokenizer in a folder is this stage's, however damaged.

    Other toolkits have a `vocab.json` or a `tokens.txt` too, and Stapes 0.1 left no origin.
    """
    if os.path.lexists(out / ORIGIN) and not _is_of_another_stage(out):
        return True
    with suppress(StapesError):
        if (out / INDEX).exists():
            return bool(read_json(out / INDEX, needs=INDEX_NEEDS))
        return first_characters(out / TABLE, len(TABLE_START)) == TABLE_START
    return False


def _is_of_another_stage(out: Path) -> bool:
    """Whether the folder is also the output of `prepare` or `features`, whose origin must stay."""
    return (out / SUMMARY).exists() or (out / FEATURES_INDEX).exists()


def _relative_paths(recipe: Recipe) -> dict[str, str]:
    """The settings that name files by absolute paths, as any clone of the project would."""
    project, files = ProjectPaths(Path.cwd()), files_named(recipe, "vocab")
    return {key: project.relative(str(file)) for key, file in files.items() if file.is_absolute()}


def _remove_unused(out: Path, vocabulary: Vocabulary) -> None:
    """Remove the files of any auxiliary vocabulary that an earlier run wrote and this one lacks."""
    for folder in (out / name for name in OTHERS if name not in vocabulary.others):
        if os.path.lexists(out / ORIGIN) and os.path.lexists(folder / INDEX):
            for name in (PIECE_MODEL, TABLE, INDEX):
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # the user has files of their own in it
                folder.rmdir()
