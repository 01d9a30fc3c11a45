"""The settings that `stapes score` shares with `prepare`, under the same names."""

from pydantic import Field

from stapes.config import Settings
from stapes.corpus.config import Column
from stapes.text.config import TextSettings


class SharedSettings(Settings):
    """The part of the `prepare` section that scoring uses."""

    text: TextSettings = TextSettings()
    columns: dict[Column, str] = Field(default={})


class ScoringRecipe(Settings):
    """What `stapes score --set` accepts."""

    prepare: SharedSettings = SharedSettings()
