"""Learn a vocabulary from the training transcripts."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.manifest import read_split, require_transcripts
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.pipeline.origin import origin_of, transcripts_digest, write_origin
from stapes.stages.options import add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "where the vocabulary goes"))
    add_recipe(parser)


def run(options: Namespace) -> None:
    recipe = recipe_for("vocab", options)
    if recipe.vocab.type != "none":
        require_transcripts(options.data)
    vocabulary = learn_vocabularies(read_split(options.data, "train"), recipe.vocab)
    vocabulary.save(options.out)
    origin = origin_of(recipe, "vocab", vocabulary.digest, transcripts_digest(options.data))
    write_origin(options.out, origin)
    others = (f"; {name}: {other.describe()}" for name, other in vocabulary.others.items())
    log.info("Vocabulary: %s%s", vocabulary.describe(), "".join(others))
