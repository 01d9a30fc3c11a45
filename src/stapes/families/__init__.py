"""Model families. Each folder here is one, found by its name.

A family has `config.py`, which imports no torch, and `family.py`, which builds things.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from stapes.config import Settings

if TYPE_CHECKING:
    from torch import nn

    from stapes.batching.data import SpeechData
    from stapes.nn.cmvn import Cmvn
    from stapes.nn.speech_model import SpeechModel
    from stapes.recognition.stream import Follower
    from stapes.search.hotwords import Hotwords
    from stapes.task import Task


class FamilyConfig(Protocol):
    ModelSettings: type[Settings]
    LossSettings: type[Settings]
    DecodeSettings: type[Settings]

    def check(self, model: Any, loss: Any, decode: Any) -> None:
        """Raise StapesError if the sections contradict each other."""

    def fewest_frames(self, model: Any, loss: Any, tokens: Sequence[int]) -> int:
        """The fewest feature frames that every loss in use can align with these tokens."""


class Family(Protocol):
    """It may also have `recogniser_class(recipe)`, to give an export more methods."""

    def build_model(self, model: Any, loss: Any, cmvn: Cmvn, vocabulary: int) -> SpeechModel: ...

    def build_task(self, network: Any, model: Any, loss: Any, data: SpeechData) -> Task: ...

    def build_search(self, network: Any, decode: Any, hotwords: Hotwords) -> nn.Module:
        """A module from the encoder's output and its lengths to each utterance's hypotheses."""

    def build_follower(self, network: Any, decode: Any) -> Follower:
        """What gives a stream its partial text."""


def family_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def family_config(name: str) -> FamilyConfig:
    return cast(FamilyConfig, importlib.import_module(f"{__name__}.{name}.config"))


def load_family(name: str) -> Family:
    return cast(Family, importlib.import_module(f"{__name__}.{name}.family"))
