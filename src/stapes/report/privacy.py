"""Keeping this machine's paths, which can reveal the user's name, out of a report."""

import shlex
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stapes.io.provenance import portable


def shareable_templates() -> Environment:
    """The pages' templates. Every value that they print is escaped, and has its paths shortened."""
    return Environment(
        loader=PackageLoader("stapes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=portable_value,
    )


def portable_value(value: object) -> object:
    """Shorten the paths in a string or a tree of settings, as `portable` does. Markup is kept."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return portable(value)
    if isinstance(value, dict):
        return {name: portable_value(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [portable_value(inner) for inner in value]
    return value


def portable_name(name: str, settings: Mapping[str, object]) -> str:
    """Hide paths in a run's name, such as `rnnt+decode.lm=_home_ann_lm`, which a sweep generates.

    Args:
        name: The name of the run's results folder.
        settings: The run's settings, by dotted key. They show which values are paths.
    """
    parts = name.split("+")
    for position, part in enumerate(parts):
        key = part.partition("=")[0]
        value = settings.get(key, settings.get(f"train.{key}"))
        if portable_value(value) != value:
            parts[position] = f"{key}=..."
    return "+".join(parts)


def portable_command(command: str, settings: Mapping[str, object]) -> str:
    """Shorten the paths in a Snakemake command. `settings` is as for `portable_name`.

    It works word by word, because shell quoting would hide where a path with spaces ends.
    """
    words = []
    for word in shlex.split(command):
        key, _, value = word.partition("=")
        if key == "set":
            overrides = shlex.split(value)
            if (rewritten := list(map(portable, overrides))) != overrides:
                word = f"set={shlex.join(rewritten)}"
        elif key == "name":
            word = f"name={portable_name(value, settings)}"
        else:
            word = portable(word)
        words.append(word)
    return shlex.join(words)
