"""Train the tokenizer, such as BPE, unigram or characters, on the training transcripts."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_paths, add_recipe, add_resolved
from stapes.cli.settings import recipe_for
from stapes.stages.vocab import vocab


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "the folder for the tokenizer"))
    add_resolved(parser)
    add_recipe(parser)


def run(options: Namespace) -> None:
    vocab(options.data, options.out, recipe_for("vocab", options), resolved=options.resolved)
