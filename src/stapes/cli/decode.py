"""Run a bundle on prepared sets, and write its hypotheses as SPLIT.hyp files: transcripts,
translations, log-probabilities or lists of generated audio."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_devices, add_paths, add_recipe, add_sharding
from stapes.cli.settings import recipe_for
from stapes.stages.decode import DEFAULT_SPLITS, decode, decode_shard


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "the folder for the hypotheses"))
    parser.add_argument(
        "--splits",
        nargs="+",
        default=DEFAULT_SPLITS,
        metavar="NAME",
        help="the sets to decode (default: dev test)",
    )
    parser.add_argument(
        "--teacher",
        default="",
        metavar="MODEL",
        help="also decode with this ASR model, a bundle or a published one, to score it beside",
    )
    add_recipe(parser, default=None)
    add_sharding(parser)
    add_devices(parser)


def run(options: Namespace) -> None:
    paths, recipe = (options.model, options.data, options.out), recipe_for("decode", options)
    shared = {name: getattr(options, name) for name in ("splits", "devices", "teacher")}
    if options.shard:
        decode_shard(*paths, recipe, shard=options.shard, **shared)
    else:
        decode(*paths, recipe, gather=options.gather, **shared)
