"""Model families. Each folder here is one, found by its name.

A family has `config.py`, which imports no torch, and `family.py`, which builds things.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast

from stapes.audio.config import FeatureSettings
from stapes.config import Settings

if TYPE_CHECKING:
    from torch import nn

    from stapes.nn.cmvn import Cmvn
    from stapes.nn.language.config import LanguageModelSettings
    from stapes.task import Task
    from stapes.text.vocabulary import Vocabulary

# Settings that only some models have a use for.
FOR_FRAMES = ("batch.pad_multiple", "batch.pad_seconds", "batch.mix")
FOR_SPEECH = (
    *("features", "cmvn", "augment", *FOR_FRAMES),
    *("batch.seconds", "batch.min_seconds", "batch.max_seconds"),
)
FOR_TEXT = ("batch.tokens", "batch.fewest")
FOR_RUNNING_TEXT = ("batch.window", "batch.order")
FOR_ANY_ORDER = ("batch.buckets", "batch.sorted_epochs", "batch.mix")
FOR_TRANSCRIPTS = ("batch.min_tokens", "batch.max_tokens")
FOR_TRANSLATION = ("vocab.of", "vocab.source")
FOR_SUBTASKS = ("vocab.sub1", "vocab.sub2")
FOR_SPEAKING = ("vocab.voices", "batch.segment_seconds")  # refused for every other family
NOT_FOR_RECOGNISERS = (*FOR_TEXT, *FOR_RUNNING_TEXT, *FOR_TRANSLATION)
NOT_FOR_SPEAKING = (*NOT_FOR_RECOGNISERS, *FOR_SUBTASKS, "prepare.more_text")
NOT_FOR_SEGMENTS = (*NOT_FOR_SPEAKING, *FOR_FRAMES, *FOR_ANY_ORDER, *FOR_TRANSCRIPTS)

# For the `idle` of a family whose task draws none.
NO_PICTURES = {"train.log.picture_epochs": "this model has no attention to plot. Remove it."}


class FamilyConfig(Protocol):
    """With whole utterances of speech, it also has `fewest_frames(model, loss, tokens)`: the fewest
    feature frames that every loss in use can align with those tokens.

    It may have `idle(recipe)`, which gives the dotted keys that the recipe's other values leave
    without effect, each with its reason; and `MILESTONES`, which gives the settings of `loss` that
    say when a part of it begins, each with the settings that only that part reads. Its
    `REVISION`, 1 if it has none, is raised when a wrong result of its training is mended.
    """

    ModelSettings: type[Settings]
    LossSettings: type[Settings]
    DecodeSettings: type[Settings]
    METRIC: Literal["wer", "bleu", "perplexity", "mcd", "mel_mae", "si_sdr"]

    def check(self, recipe: Any) -> None:
        """Raise StapesError if the sections contradict each other."""

    def unused(self, model: Any) -> Sequence[str]:
        """Settings and sections to refuse. The stage of such a section is skipped."""


@dataclass(frozen=True)
class Materials:
    """What a model is built from, besides its recipe."""

    vocabulary: Vocabulary
    statistics: Cmvn | None = None
    fused_lm: LanguageModelSettings | None = None
    features: FeatureSettings = field(default_factory=FeatureSettings)

    @property
    def cmvn(self) -> Cmvn:
        assert self.statistics is not None, "a model of text has no features"
        return self.statistics


class Family(Protocol):
    """If its models can stream, it also has `build_follower(network, decode)`."""

    def build_model(self, model: Any, loss: Any, materials: Materials) -> nn.Module: ...

    def build_task(self, network: Any, model: Any, loss: Any, data: Any, **named: Any) -> Task:
        """`data` is SpeechData, AudioData or TextData. `named` has the models that it names."""

    def assemble(
        self, network: Any, recipe: Any, vocabulary: Vocabulary, decode: Any, helper: Any
    ) -> nn.Module:
        """What decodes and is exported. It lists its methods in `exported_methods()`.

        `helper` is a vocoder if `decode` can name one, and else the Guide of a search.
        """


def family_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def family_config(name: str) -> FamilyConfig:
    return cast(FamilyConfig, importlib.import_module(f"{__name__}.{name}.config"))


def load_family(name: str) -> Family:
    return cast(Family, importlib.import_module(f"{__name__}.{name}.family"))
