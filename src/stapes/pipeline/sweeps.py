"""Variants of one recipe, each with a name that says what it sets."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from stapes.assignments import Assignment, parse_setting, split_settings
from stapes.digests import digest
from stapes.errors import StapesError
from stapes.pipeline.params import AUTO, CHOICES, Params

PLACE, SET = "--config sweep", "--config set"
LONGEST = 100  # characters in a name


def parse_sweep(text: str) -> list[list[Assignment]]:
    """Every combination in a text such as `train.seed=0,1 train.lr=1e-3,2e-3`."""
    axes = {}
    for word in split_settings(text, PLACE):
        key, _, values = word.partition("=")
        try:
            listed = parse_setting(f"{key}=[{values}]", PLACE)
        except StapesError:
            listed = Assignment((), [], PLACE)
        distinct = {json.dumps(value, default=str) for value in listed.value}
        if not listed.value or len(distinct) < len(listed.value) or listed.key in axes:
            raise StapesError(
                f"{PLACE}: cannot read {word!r}. Give each setting once, with different values, "
                "like train.seed=0,1."
            )
        if listed.key[0] in (*CHOICES, "slurm"):
            raise StapesError(
                f"{PLACE}: {key} is no setting of a recipe. Run each value by itself."
            )
        axes[listed.key] = [
            replace(listed, value=value, written=(json.dumps(typed, default=str), ()))
            for value, typed in zip(listed.value, listed.as_typed, strict=True)
        ]
    return [list(combination) for combination in product(*axes.values())]


def variants(params: Params, recipe: str, sweep: Sequence[list[Assignment]]) -> Iterator[Params]:
    """Without a name, `set` is in theirs too, so that another sweep does not replace them."""
    typed = [own for own in params.overrides if own.place == SET and not params.name]
    for own in sweep:
        name = params.name
        if own and name != AUTO:
            name = name_for(name or Path(recipe).stem, [*typed, *own])
        yield replace(params, name=name, overrides=[*params.overrides, *own])


def name_for(stem: str, settings: Sequence[Assignment]) -> str:
    """Such as `rnnt+decode.beam=4+seed=1`. Where that would lose something, a digest ends it."""
    values = {".".join(own.key).removeprefix("train."): spelt(own.value) for own in settings}
    whole = stem + "".join(f"+{key}={value}" for key, value in sorted(values.items()))
    plain = re.sub(r"[^\w.+=-]+", "_", whole)[:LONGEST]
    return plain if plain == whole else f"{plain}-{digest(whole)[:6]}"


def spelt(value: object) -> str:
    """As YAML, without quotes where it needs none."""
    if isinstance(value, list):
        return f"[{','.join(map(spelt, value))}]"
    if isinstance(value, str) and re.fullmatch(
        r"(?!(?i:true|false|null)$)[A-Za-z/][\w./-]*", value
    ):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
