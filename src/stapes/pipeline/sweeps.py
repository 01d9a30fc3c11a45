"""Hyperparameter sweeps: a grid of variants of one recipe, each named after its settings."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from stapes.config.assignments import Assignment, parse_setting, spelt, split_settings
from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.pipeline.params import AUTO, CHOICES, Params

PLACE, SET = "--config sweep", "--config set"
MAX_NAME_LENGTH = 100


def parse_sweep(text: str) -> list[list[Assignment]]:
    """Every combination of the values in a text such as `train.seed=0,1 train.lr=1e-3,2e-3`.

    An empty text gives one combination, with no settings.
    """
    axes = {}
    for word in split_settings(text, PLACE):
        key, _, values = word.partition("=")
        try:
            axis = parse_setting(f"{key}=[{values}]", PLACE)
        except StapesError:
            axis = Assignment((), [], PLACE)
        parsed, as_typed = axis.value, axis.as_typed
        assert isinstance(parsed, list) and isinstance(as_typed, list)  # they were in brackets
        distinct = {json.dumps(value, default=str) for value in parsed}
        if not parsed or len(distinct) < len(parsed) or axis.key in axes:
            raise StapesError(
                f"{PLACE}: cannot read {word!r}. Give each setting once, with different values, "
                "like train.seed=0,1."
            )
        if axis.key[0] in (*CHOICES, "slurm"):
            raise StapesError(
                f"{PLACE}: {key} is no setting of a recipe. Run each value by itself."
            )
        axes[axis.key] = [
            replace(axis, value=value, written=(json.dumps(typed, default=str), ()))
            for value, typed in zip(parsed, as_typed, strict=True)
        ]
    return [list(combination) for combination in product(*axes.values())]


def variants(params: Params, recipe: str, sweep: Sequence[list[Assignment]]) -> Iterator[Params]:
    """Yield the parameters for each combination of a sweep, with its overrides and its name.

    If the user gave no name, the overrides from `--config set` are part of each name too. So the
    same sweep with other overrides does not replace these results.
    """
    from_set = [override for override in params.overrides if override.place == SET]
    for combination in sweep:
        name = params.name
        if combination and name != AUTO:
            in_name = combination if name else [*from_set, *combination]
            name = name_for(name or Path(recipe).stem, in_name)
        yield replace(params, name=name, overrides=[*params.overrides, *combination])


def name_for(stem: str, settings: Sequence[Assignment]) -> str:
    """A folder name made from a stem and settings, such as `rnnt+decode.beam=4+seed=1`.

    If characters had to be replaced, or the name cut short, a digest at its end keeps it unique.
    """
    values = {
        ".".join(setting.key).removeprefix("train."): spelt(setting.value) for setting in settings
    }
    full_name = stem + "".join(f"+{key}={value}" for key, value in sorted(values.items()))
    safe_name = re.sub(r"[^\w.+=-]+", "_", full_name)[:MAX_NAME_LENGTH]
    return safe_name if safe_name == full_name else f"{safe_name}-{digest(full_name)[:6]}"
