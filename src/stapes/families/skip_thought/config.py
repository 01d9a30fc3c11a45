"""The skip-thought family's settings and declaration."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from stapes.batching.config import SentenceBatchSettings
from stapes.config import Settings
from stapes.families.base import Family
from stapes.search.config import DecodingSettings

if TYPE_CHECKING:
    from stapes.families.building import Builder, Materials


class ModelSettings(Settings):
    embedding: int = Field(128, ge=1)
    """Width of the token embedding."""
    width: int = Field(256, ge=1)
    """Width of the encoder and of the two decoders, and so the size of a sentence embedding."""
    layers: int = Field(1, ge=1)
    """Number of LSTM layers in each of the two decoders."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout on the embedding and after each layer."""


class LossSettings(Settings):
    smoothing: float = Field(0, ge=0, lt=1)
    """Label smoothing, in training only. The correct token's target is `1 - smoothing`, and the
    other tokens share the rest evenly."""


class DecodeSettings(DecodingSettings):
    neighbours: bool = True
    """Score each sentence given the embeddings of its true neighbours. `false` is a control, which
    uses those of a distant sentence: the gap between the two perplexities shows how much the
    embeddings capture."""


class SkipThoughtFamily(Family[ModelSettings, LossSettings, DecodeSettings, SentenceBatchSettings]):
    """Sentence embeddings that predict the sentences on each side (Kiros et al., 2015)."""

    input = "text"
    output = "embedding"
    metric = "perplexity"

    def build(self, materials: Materials) -> Builder[DecodeSettings]:
        from stapes.families.skip_thought.builder import SkipThoughtBuilder

        return SkipThoughtBuilder(self, materials)
