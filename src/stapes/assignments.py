"""Settings as users write them: YAML 1.2 files, and `key=value` overrides."""

from __future__ import annotations

import io
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stapes.errors import StapesError
from stapes.text_files import read_text

Tree = dict[str, Any]
Key = tuple[str, ...]


@dataclass(frozen=True)
class Assignment:
    """One setting's value and where the user wrote it."""

    key: Key
    value: Any
    place: str
    # The YAML that it was read from, and the way to it there.
    written: tuple[str, Key] | None = field(default=None, compare=False, repr=False)

    @property
    def as_typed(self) -> Any:
        """For a name or a path: the value, with `007` and `2024_01` left as texts."""
        if self.written is None or not _has_number(self.value):
            return self.value
        text, steps = self.written
        node = _parse_as_text(text)
        for step in steps:
            node = node.get(step) if isinstance(node, dict) else None
        return self.value if node is None else node

    @property
    def source(self) -> str:
        """The file or the option, without a line."""
        return re.sub(r":\d+$", "", self.place)


def read_assignments(path: Path) -> list[Assignment]:
    """The leaves of a YAML file. An empty value or `null` assigns nothing."""
    text = read_text(path, longest=1 << 17).replace(":\xa0", ": ")  # as pasted from a page
    try:
        located, tree = _parse(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or error
        raise StapesError(
            f"{place}: not valid YAML: {problem}. Write each key once, as 'key: value', "
            "and indent with spaces."
        ) from None
    except RecursionError:
        raise StapesError(f"{path}: nested too deeply. Settings have a few levels.") from None
    if tree is None:
        return []
    if not isinstance(tree, dict):
        raise StapesError(f"{path}:1: expected settings. Write them as 'key: value' lines.")
    if not _is_small(tree):
        raise StapesError(f"{path}: its aliases repeat without measure. Write the settings out.")

    def leaves(node: Tree, lines: Any, prefix: Key, way: Key) -> Iterator[Assignment]:
        for name, value in node.items():
            key = (*prefix, *str(name).split("."))
            line = lines and (lines.lc.data or {}).get(name)  # an alias's keys have no line
            place = f"{path}:{line[0] + 1}" if line else str(path)
            if len(key) > 16:
                raise StapesError(f"{place}: nested too deeply. Settings have a few levels.")
            if isinstance(value, dict):
                yield from leaves(value, lines and lines.get(name), key, (*way, str(name)))
            elif value is not None:
                yield Assignment(key, deepcopy(value), place, (text, (*way, str(name))))

    return list(leaves(tree, located, (), ()))


@lru_cache(maxsize=64)  # a plan reads each recipe's ancestors many times over
def _parse(text: str) -> tuple[Any, Any]:
    """With its lines, and as plain values."""
    return YAML().load(text), YAML(typ="safe", pure=True).load(text)


@lru_cache(maxsize=8)
def _parse_as_text(text: str) -> Any:
    return YAML(typ="base", pure=True).load(text)


def _has_number(value: object) -> bool:
    """Or a date."""
    if isinstance(value, list):
        return any(map(_has_number, value))
    return not isinstance(value, str | bool | dict | None)


def _is_small(tree: Any) -> bool:
    nodes = [tree]
    for node in nodes:
        nodes += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        if len(nodes) > 100_000:
            return False
    return True


def parse_overrides(texts: Iterable[str], place: str) -> list[Assignment]:
    """Parse strings such as `train.lr=1e-3 features.speeds=[0.9,1]`. Values are YAML."""
    return [parse_setting(word, place) for text in texts for word in split_settings(text, place)]


def split_settings(text: str, place: str) -> list[str]:
    try:
        # An apostrophe within a word, as in O'BRIEN, is no quote.
        pieces = shlex.split(re.sub(r"(?<=\w)'(?=\w)", "\0", text))
    except ValueError as error:
        raise StapesError(f"{place}: {error} in {text!r}. Close the quote.") from None
    words: list[str] = []
    for piece in (piece.replace("\0", "'") for piece in pieces):
        if words and words[-1].count("[") > words[-1].count("]"):  # spaces inside a list
            words[-1] += f" {piece}"
        else:
            words.append(piece)
    return words


def parse_setting(word: str, place: str) -> Assignment:
    key, _, text = word.partition("=")
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError):
        value = None
    if not key or value is None or isinstance(value, dict):
        raise StapesError(f"{place}: cannot read {word!r}. Write it like train.max_epochs=3.")
    # `dvc exp run -S` wants a + before a key that params.yaml lacks; take the same spelling.
    return Assignment(tuple(key.lstrip("+").split(".")), value, place, (text, ()))


def to_yaml(tree: Mapping[str, Any]) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(json.loads(json.dumps(tree)), stream)  # through JSON, so that no alias appears
    return stream.getvalue()
