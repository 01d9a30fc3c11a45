"""Compute fbank or MFCC features in parallel, and store them as Kaldi's ark and scp files."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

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
    parser.add_argument(
        "--pool",
        type=Path,
        metavar="DIR",
        help="share archives with other stores through this folder, which may be deleted at will",
    )
    parser.add_argument(
        "--project",
        type=Path,
        metavar="DIR",
        help="write the paths in the scp files relative to this folder, if they are inside it",
    )


def run(options: Namespace) -> None:
    recipe = recipe_for("features", options)
    data, out, jobs, pool = options.data, options.out, options.jobs, options.pool
    if options.shard:
        features_shard(data, out, recipe, shard=options.shard, jobs=jobs, pool=pool)
    else:
        gather, project = options.gather, options.project
        features(data, out, recipe, jobs=jobs, gather=gather, pool=pool, project=project)
