"""Learn a vocabulary from the training transcripts."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.manifest import read_split
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.stages.options import add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "where the vocabulary goes"))
    add_recipe(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("vocab", options).vocab
    vocabulary = learn_vocabularies(read_split(options.data, "train"), settings)
    vocabulary.save(options.out)
    others = (f"; {name}: {other.describe()}" for name, other in vocabulary.others.items())
    log.info("Vocabulary: %s%s", vocabulary.describe(), "".join(others))
