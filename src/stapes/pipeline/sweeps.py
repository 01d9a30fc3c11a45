"""Variants of one recipe, each with a name that says what it sets."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from stapes.config import Assignment, parse_setting, split_settings
from stapes.errors import StapesError
from stapes.files import digest
from stapes.pipeline.params import AUTO, Params

PLACE = "--config sweep"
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
        axes[listed.key] = [replace(listed, value=value) for value in listed.value]
    return [list(combination) for combination in product(*axes.values())]


def variants(params: Params, recipe: str, sweep: Sequence[list[Assignment]]) -> Iterator[Params]:
    for own in sweep:
        name = (
            params.name
            if params.name == AUTO or not own
            else name_for(params.name or Path(recipe).stem, own)
        )
        yield replace(params, name=name, overrides=[*params.overrides, *own])


def name_for(stem: str, settings: Sequence[Assignment]) -> str:
    """Such as `rnnt+lr=0.002+seed=1`. Where that would lose something, it ends with a digest."""
    values = dict(sorted({".".join(own.key): own.value for own in settings}.items()))
    short = [key.rpartition(".")[2] for key in values]
    whole = stem + "".join(
        f"+{key if short.count(last) > 1 else last}={spelt(value)}"
        for last, (key, value) in zip(short, values.items(), strict=True)
    )
    plain = re.sub(r"[^\w.+=-]+", "_", whole)[:LONGEST]
    return plain if plain == whole else f"{plain}-{digest(whole)[:6]}"


def spelt(value: object) -> str:
    """As YAML, without quotes where it needs none."""
    plain = isinstance(value, str) and re.fullmatch(
        r"(?!(?i:true|false|null)$)[A-Za-z/][\w./-]*", value
    )
    return (
        str(value)
        if plain
        else json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    )
