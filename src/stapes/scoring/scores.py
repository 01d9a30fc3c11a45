"""The result that `stapes.evaluate` and `stapes.score` return."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from stapes.errors import suggest

if TYPE_CHECKING:  # scoring starts without pydantic
    from pydantic import JsonValue


class Scores(dict[str, "JsonValue"]):
    """The object that the command prints with `--json`, as a dictionary.

    Each field is also an attribute, so `scores.wer` is `scores["wer"]`. Rates are percentages.
    `print(scores)` gives the text that the command prints without `--json`.
    """

    def __init__(self, fields: Mapping[str, "JsonValue"], summary: str) -> None:
        super().__init__(fields)
        self._summary = summary

    def __getattr__(self, name: str) -> "JsonValue":
        if name not in self:
            raise AttributeError(f"these scores have no '{name}'. {suggest(name, self)}")
        return self[name]

    def __str__(self) -> str:
        return self._summary
