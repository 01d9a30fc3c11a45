"""The options that `segment`, `label` and `audit` share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from pathlib import Path
from typing import TypedDict

from stapes.cli.options import add_overwrite, add_recipe, shard
from stapes.cli.settings import refuse_ignored
from stapes.config.assignments import Assignment, parse_overrides
from stapes.config.curation import MODEL_SETTINGS
from stapes.errors import StapesError
from stapes.io.shards import Shard
from stapes.recipe import Recipe, load_recipe, recipe_of
from stapes.stages.model_settings import LANGUAGE, changes_to_decode


class Arguments(TypedDict):
    """What each of the three stages takes."""

    source: str
    out: Path
    recipe: Recipe
    search: dict[str, object]
    shard: Shard | None
    pool: Path | None
    overwrite: bool


def add_curation(parser: ArgumentParser, source: str, out: str) -> None:
    """Add the model, the folders and the settings. `source` and `out` are those options' help."""
    parser.add_argument(
        "--model",
        metavar="MODEL",
        help="an ASR model that gives word times: a bundle, a Hugging Face folder, or a hub name "
        "such as openai/whisper-tiny (default: the recipe's)",
    )
    parser.add_argument("--source", required=True, metavar="PATH", help=source)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=out)
    add_recipe(parser, default=None, otherwise="none")
    parser.add_argument(
        "--shard",
        type=shard,
        metavar="K/N",
        help="only transcribe share K of N, from 1; then run the command once without this",
    )
    parser.add_argument(
        "--pool",
        type=Path,
        metavar="DIR",
        help="keep what the model hears here, so that nothing is heard twice (default: OUT/heard)",
    )
    add_overwrite(parser)


def arguments_for(stage: str, options: Namespace, reads: Collection[str] = ()) -> Arguments:
    """Load a stage's settings. A `--set` of `decode` changes the search of the stage's own model.

    Args:
        stage: `segment`, `label` or `audit`.
        options: From `add_curation`.
        reads: The settings of `prepare` that it uses, besides the language.
    """
    overrides = parse_overrides(options.set, "--set")
    search = changes_to_decode([each for each in overrides if each.key[0] == "decode"])
    own = [each for each in overrides if each.key[0] != "decode"]
    refuse_ignored(stage, own)
    for key in (each.key for each in own):
        is_unread = key[0] == "prepare" and key != LANGUAGE and {*key[1:2]}.isdisjoint(reads)
        if is_unread or key == ("label", "source"):
            raise StapesError(f"--set: {stage} does not use {'.'.join(key)}. Leave it out.")
    if options.model:
        own.append(Assignment((stage, MODEL_SETTINGS[stage]), options.model, "--model"))
    recipe = load_recipe(options.recipe, own) if options.recipe else recipe_of(own)
    return Arguments(
        source=options.source,
        out=options.out,
        recipe=recipe,
        search=search,
        shard=options.shard,
        pool=options.pool,
        overwrite=options.overwrite,
    )
