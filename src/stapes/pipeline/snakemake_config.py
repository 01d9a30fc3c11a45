"""Reading what Snakemake was given with `--configfile` and `--config`.

Snakemake parses both as YAML 1.1, so a file is read again here, and a word is taken as typed.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stapes.config.assignments import (
    Assignment,
    flattened,
    parse_overrides,
    parse_setting,
    read_assignments,
    split_settings,
)
from stapes.errors import StapesError, suggest
from stapes.pipeline.params import CHOICES, USER
from stapes.pipeline.sweeps import PLACE as SWEEP
from stapes.pipeline.sweeps import SET


@dataclass
class Config:
    """The user's additions to params.yaml.

    Attributes:
        assignments: Those of each file in turn, and then those of `--config`.
        sweep: The axes of a sweep, each as a word such as `train.seed=0,1`, by its key.
    """

    assignments: list[Assignment] = field(default_factory=list)
    sweep: dict[str, str] = field(default_factory=dict)

    def add_axes(self, words: Iterable[str]) -> None:
        """Add the axes of one source, which replace an earlier source's for the same settings."""
        keyed = [(word.partition("=")[0], word) for word in words]
        if len(dict(keyed)) < len(keyed):
            raise StapesError(f"{SWEEP}: give each setting once, like train.seed=0,1.")
        self.sweep.update(keyed)


def read_config(files: Sequence[Path], given: Mapping[str, object]) -> Config:
    """Read the files of `--configfile`, and then the values of `--config`.

    A file holds what params.yaml does. In both, `set` and `sweep` may be a text, a list of texts or
    a mapping.

    Raises:
        StapesError: If a key is unknown, or a value cannot be read.
    """
    config = Config()
    for assignment in (assignment for file in files for assignment in read_assignments(file)):
        section, key, place = assignment.key[0], assignment.key[1:], assignment.place
        if section == "sweep":
            value = assignment.value
            config.add_axes([_axis(".".join(key), value)] if key else _words(value, place))
        elif section != "set":
            config.assignments.append(assignment)
        elif key:
            config.assignments.append(replace(assignment, key=key))
        else:
            config.assignments += (parse_setting(w, place) for w in _words(assignment.value, place))

    for name, value in given.items():
        if name in CHOICES:
            config.assignments.append(Assignment((name,), _as_typed(name, value), "--config"))
        elif name in ("set", USER):
            config.assignments += _overrides({USER: value} if name == USER else value)
        elif name == "sweep" and isinstance(value, dict):
            config.add_axes(f"{key}={_text(v).strip('[]')}" for key, v in flattened(value))
        elif name == "sweep":
            config.add_axes(_words(value, SWEEP))
        else:
            raise StapesError(
                f"--config: unknown key '{name}'. {suggest(name, [*CHOICES, 'set', 'sweep'])} "
                'A recipe\'s settings go in set="train.max_epochs=3", and your own in '
                f'set="{USER}.{name}=...".'
            )
    return config


def _overrides(value: object) -> list[Assignment]:
    if isinstance(value, dict):
        return [parse_setting(f"{key}={_text(inner)}", SET) for key, inner in flattened(value)]
    return parse_overrides(_texts(value), SET)


def _text(value: object) -> str:
    """A value inside a `--config` mapping as it was typed. Snakemake leaves those as strings."""
    return f"[{','.join(map(_text, value))}]" if isinstance(value, list) else str(value)


def _axis(key: str, values: object) -> str:
    if isinstance(values, list):
        return f"{key}={json.dumps(values, default=str)[1:-1]}"
    return f"{key}={values}"


def _words(value: object, place: str) -> Iterator[str]:
    return (word for text in _texts(value) for word in split_settings(text, place))


def _texts(value: object) -> list[str]:
    return [str(text or "") for text in (value if isinstance(value, list) else [value])]


def _as_typed(key: str, value: object) -> object:
    """The value as the user typed it. Snakemake turns `name=007` into 7, so read `sys.argv`."""
    if isinstance(value, int | float):
        words = (word.removeprefix("--config=") for word in reversed(sys.argv))
        for word in words:
            if word.startswith(f"{key}="):
                return word.removeprefix(f"{key}=").strip("'\"")
    return value
