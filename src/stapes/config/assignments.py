"""Settings as users write them: YAML 1.2 files, and `key=value` overrides."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.text_files import read_text
from stapes.io.yaml import YAMLError, dump_yaml, parse_document, parse_strings, parse_yaml

Tree = dict[str, object]  # nested settings: each value is a setting's, or a subsection's `Tree`
Key = tuple[str, ...]  # a setting's dotted name, split at the dots

EMPTY_TEXT = re.compile(r"""=(''|"")(?!\S)""")  # a shell's rules would drop these quotes

# Planning a pipeline reads the recipes that others extend many times over.
_cached_document = lru_cache(maxsize=64)(parse_document)
_cached_strings = lru_cache(maxsize=8)(parse_strings)


@dataclass(frozen=True)
class Assignment:
    """One setting's value and where the user wrote it."""

    key: Key
    value: object
    place: str  # for messages: `file:line`, or an option such as `--set`
    # The YAML text that the value was read from, and the keys that lead to the value in it.
    written: tuple[str, Key] | None = field(default=None, compare=False, repr=False)

    @property
    def as_typed(self) -> object:
        """The value for a setting that is a name or a path: `007` and `2024_01` stay strings."""
        if self.written is None or not _has_number(self.value):
            return self.value
        text, yaml_keys = self.written
        node = _cached_strings(text)
        for name in yaml_keys:
            node = node.get(name) if isinstance(node, dict) else None
        return self.value if node is None else node

    @property
    def source(self) -> str:
        """The file or the option that gave the value, without a line number."""
        return re.sub(r":\d+$", "", self.place)


def read_assignments(path: Path) -> list[Assignment]:
    """Read a YAML file of settings, as one assignment for each value in it.

    Keys may be nested or dotted. An empty value or `null` assigns nothing.

    Raises:
        StapesError: The file is not valid YAML, or holds something other than settings.
    """
    text = read_text(path, longest=1 << 17).replace(":\xa0", ": ")  # as pasted from a page
    try:
        document = _cached_document(text)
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
    if (tree := document.value) is None:
        return []
    if not isinstance(tree, dict):
        raise StapesError(f"{path}:1: expected settings. Write them as 'key: value' lines.")
    if not _is_small(tree):
        raise StapesError(f"{path}: its aliases repeat without measure. Write the settings out.")

    def leaves(section: Mapping[object, object], prefix: Key, parents: Key) -> Iterator[Assignment]:
        for name, value in section.items():
            key, yaml_keys = (*prefix, *str(name).split(".")), (*parents, str(name))
            line = document.line_of(section, name)
            place = f"{path}:{line}" if line else str(path)
            if len(key) > 16:
                raise StapesError(f"{place}: nested too deeply. Settings have a few levels.")
            if isinstance(value, dict):
                yield from leaves(value, key, yaml_keys)
            elif value is not None:
                yield Assignment(key, deepcopy(value), place, (text, yaml_keys))

    return list(leaves(tree, (), ()))


def _has_number(value: object) -> bool:
    """Whether the value is a number or a date, or a list with one in it."""
    if isinstance(value, list):
        return any(map(_has_number, value))
    return not isinstance(value, str | bool | dict | None)


def _is_small(tree: object) -> bool:
    """Whether the tree has a reasonable size with its YAML aliases expanded. They can recurse."""
    nodes = [tree]
    for node in nodes:
        nodes += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        if len(nodes) > 100_000:
            return False
    return True


def parse_overrides(texts: Iterable[str], place: str) -> list[Assignment]:
    """Parse overrides such as `train.lr=1e-3 features.speeds=[0.9,1]`, whose values are YAML.

    Args:
        texts: Each holds any number of `key=value` words.
        place: What error messages call their source, such as `--set`.
    """
    return [parse_setting(word, place) for text in texts for word in split_settings(text, place)]


def as_assignments(overrides: str | Sequence[Assignment]) -> Sequence[Assignment]:
    """Parse overrides that a Python caller gave as one text. Assignments are returned unchanged."""
    return parse_overrides([overrides], "overrides") if isinstance(overrides, str) else overrides


def split_settings(text: str, place: str) -> list[str]:
    """Split a text into `key=value` words as a shell would, but keep a list with spaces whole."""
    try:
        # An apostrophe within a word, as in O'BRIEN, is no quote.
        pieces = shlex.split(re.sub(r"(?<=\w)'(?=\w)", "\0", EMPTY_TEXT.sub("=\0\0", text)))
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
    """Parse one `key=value` word. `place` names its source in error messages."""
    key, _, text = word.partition("=")
    try:
        value = parse_yaml(text)
    except (YAMLError, ValueError):
        value = None
    if key and word == f"{key}=":  # perhaps a shell's variable was unset
        raise StapesError(f"{place}: {word} has no value. For an empty one, write \"{word}''\".")
    if not key or value is None or isinstance(value, dict):
        raise StapesError(f"{place}: cannot read {word!r}. Write it like train.max_epochs=3.")
    # `dvc exp run -S` wants a + before a key that params.yaml lacks; take the same spelling.
    return Assignment(tuple(key.lstrip("+").split(".")), value, place, (text, ()))


def flattened(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each setting in a nested tree as its dotted key and its value."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def to_yaml(tree: Mapping[str, object]) -> str:
    """Write nested settings as the text of a YAML file."""
    return dump_yaml(json.loads(json.dumps(tree)))  # through JSON, so that no alias appears


def spelt(value: object) -> str:
    """Write a value as it would follow `key=` in an override, with quotes only if it needs them."""
    if isinstance(value, list):
        return f"[{','.join(map(spelt, value))}]"
    if isinstance(value, str) and re.fullmatch(
        r"(?!(?i:true|false|null)$)[A-Za-z/][\w./-]*", value
    ):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
