"""Compute fbank or MFCC features in parallel, and store them as Kaldi's ark and scp files."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_jobs, add_paths, add_recipe, add_sharding
from stapes.cli.settings import recipe_for
from stapes.stages.features import features, features_shard


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(
        parser, "data", out=("DIR", "the folder for the features; up-to-date archives are reused")
    )
    add_recipe(parser)
    add_jobs(parser)
    add_sharding(parser)


def run(options: Namespace) -> None:
    recipe = recipe_for("features", options)
    if options.shard:
        features_shard(options.data, options.out, recipe, shard=options.shard, jobs=options.jobs)
    else:
        features(options.data, options.out, recipe, jobs=options.jobs, gather=options.gather)
