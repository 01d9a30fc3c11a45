"""Learn a vocabulary from the training transcripts."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.manifest import read_split
from stapes.stages.options import add_paths, add_recipe, recipe_for
from stapes.text.learning import learn_vocabulary

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "where the vocabulary goes"))
    add_recipe(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("vocab", options).vocab
    texts = [utterance.text for utterance in read_split(options.data, "train")]
    vocabulary = learn_vocabulary(texts, settings)
    vocabulary.save(options.out)
    log.info("Vocabulary: %d %s tokens", len(vocabulary), vocabulary.kind)
