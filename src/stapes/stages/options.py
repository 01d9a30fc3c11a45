"""Options that several stages take."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from stapes.assignments import Assignment, parse_overrides
from stapes.bundle_files import require_bundle
from stapes.corpus.catalog import DOWNLOADS, EMBEDDED
from stapes.errors import StapesError, suggest
from stapes.machine import usable_cores
from stapes.pipeline.graph import STAGES
from stapes.pipeline.recipe import Recipe, load_recipe
from stapes.pipeline.shards import Shard
from stapes.pipeline.stored import load_stored

PATHS = {
    "data": ("DIR", "the output of `stapes prepare`"),
    "features": ("DIR", "the output of `stapes features`"),
    "cmvn": ("FILE", "the output of `stapes cmvn`"),
    "vocab": ("DIR", "the output of `stapes vocab`"),
    "train": ("DIR", "the output of `stapes train`"),
    "model": ("DIR", "a bundle: the output of `stapes average`"),
}


def add_paths(parser: ArgumentParser, *inputs: str, out: tuple[str, str]) -> None:
    for name, (kind, meaning) in {**{name: PATHS[name] for name in inputs}, "out": out}.items():
        parser.add_argument(f"--{name}", type=Path, required=True, metavar=kind, help=meaning)


def add_recipe(
    parser: ArgumentParser, default: str | None = "rnnt", otherwise: str = "the bundle's own"
) -> None:
    """`otherwise` says what the settings are where there is no default recipe."""
    shown = default or otherwise
    parser.add_argument(
        "--recipe", default=default, metavar="NAME_OR_FILE", help=f"the settings (default: {shown})"
    )
    add_overrides(parser)


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override settings, by dotted key; may be repeated",
    )


def add_source(parser: ArgumentParser) -> None:
    names = ", ".join([*EMBEDDED, *DOWNLOADS])
    parser.add_argument(
        "--source", required=True, metavar="PATH", help=f"a folder, a file, or one of: {names}"
    )


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, required=True, metavar="DIR", help="a bundle")


def add_jobs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=_positive, default=usable_cores(), metavar="N", help="default: one per core"
    )


def add_sharding(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--shard", type=_shard, metavar="K/N", help="do only part K of N, from 1")
    group.add_argument(
        "--gather", type=_positive, metavar="N", help="put together what N such parts made"
    )


def recipe_for(stage: str, options: Namespace) -> Recipe:
    """The recipe, refusing an override that this stage would ignore."""
    overrides = parse_overrides(options.set, "--set")
    recipe = (
        _beside_bundle(options, overrides)
        if "model" in options
        else load_recipe(options.recipe, overrides)
    )
    refuse_unseen(stage, overrides)
    if stage != "train":  # which first learns what the earlier stages did
        recipe.refuse_idle(STAGES[stage].sections)
    return recipe


def refuse_unseen(stage: str, overrides: list[Assignment]) -> None:
    for override in overrides:
        if (section := override.key[0]) not in Recipe.model_fields:
            advice = suggest(section, Recipe.model_fields)
            raise StapesError(f"--set: there is no section '{section}'. {advice}")
        if section not in STAGES[stage].sections:
            owner = next(name for name in STAGES if section in STAGES[name].sections)
            owner = section if section in STAGES else owner
            key = ".".join(override.key)
            raise StapesError(f"--set: {stage} does not use {key}. Give it to `stapes {owner}`.")


def decode_changes(given: list[str]) -> dict[str, Any]:
    """For a command that uses a model: what `--set` says, without the section's name."""
    overrides = parse_overrides(given, "--set")
    if any(len(override.key) < 2 or override.key[0] != "decode" for override in overrides):
        raise StapesError("--set takes decode settings only, such as decode.beam=4.")
    changes = {".".join(override.key[1:]): override.value for override in overrides}
    if unused := [key for key in changes if key.startswith(("also", "recogniser", "nbest"))]:
        raise StapesError(f"--set: decode.{unused[0]} is for `stapes decode`. Leave it out.")
    return changes


def _beside_bundle(options: Namespace, overrides: list[Assignment]) -> Recipe:
    require_bundle(options.model)
    if not options.recipe:
        return load_stored(options.model, overrides)
    recipe, family = load_recipe(options.recipe, overrides), load_stored(options.model).family
    if recipe.family != family:
        raise StapesError(
            f"{options.model}: is of the family {family}, and the recipe {options.recipe} is of "
            f"{recipe.family}. Name the recipe that trained it, or none."
        )
    return recipe


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError("give a whole number from 1")
    return int(text)


def _shard(text: str) -> Shard:
    number, _, of = text.partition("/")
    if not (number.isdigit() and of.isdigit() and 1 <= int(number) <= int(of)):
        raise ArgumentTypeError("give a part and the number of parts, such as 1/4")
    return Shard(int(number), int(of))
