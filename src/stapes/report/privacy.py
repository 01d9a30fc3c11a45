"""Keeping the folders of this machine, and with them its user's name, out of a page."""

import shlex
from collections.abc import Mapping

from markupsafe import Markup

from stapes.provenance import portable


def portable_value(value: object) -> object:
    """A text, or a tree of settings, with no path outside the project. Our own markup stays."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return portable(value)
    if isinstance(value, dict):
        return {name: portable_value(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [portable_value(inner) for inner in value]
    return value


def portable_name(name: str, settings: Mapping[str, object]) -> str:
    """A run of a sweep is named after its `settings`, by dotted key, and so after their paths."""
    parts = name.split("+")
    for position, part in enumerate(parts):
        key = part.partition("=")[0]
        value = settings.get(key, settings.get(f"train.{key}"))
        if portable_value(value) != value:
            parts[position] = f"{key}=..."
    return "+".join(parts)


def portable_command(command: str, settings: Mapping[str, object]) -> str:
    """Word by word, since a shell's quoting would hide where a path with spaces ends."""
    words = []
    for word in shlex.split(command):
        key, _, value = word.partition("=")
        if key == "set":
            given = shlex.split(value)
            if (rewritten := list(map(portable, given))) != given:
                word = f"set={shlex.join(rewritten)}"
        elif key == "name":
            word = f"name={portable_name(value, settings)}"
        else:
            word = portable(word)
        words.append(word)
    return shlex.join(words)
