"""What the stages ask of the sentence encoder."""

from typing import Any

from stapes.families import Materials
from stapes.families.skip_thought.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.skip_thought.embedder import Embedder
from stapes.families.skip_thought.model import SkipThought
from stapes.families.skip_thought.task import SkipThoughtTask
from stapes.search.guide import Guide
from stapes.text.vocabulary import Vocabulary

build_task = SkipThoughtTask


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> SkipThought:
    return SkipThought(model, len(materials.vocabulary))


def assemble(
    network: SkipThought, recipe: Any, vocabulary: Vocabulary, decode: DecodeSettings, guide: Guide
) -> Embedder:
    return Embedder(network, decode.neighbours)
