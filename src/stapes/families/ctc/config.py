"""The CTC family's settings and declaration."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stapes.families.base import RecogniserFamily
from stapes.losses.config import CtcLossSettings
from stapes.nn.config import SpeechModelSettings
from stapes.search.config import SearchSettings

if TYPE_CHECKING:
    from stapes.families.building import Materials, RecogniserBuilder


class ModelSettings(SpeechModelSettings):
    predicts_unknown: bool = True
    """Whether the CTC head has an output for the unknown token, `<unk>`. If it has none, as in
    Jasper, that token is dropped from the targets."""


class CtcFamily(RecogniserFamily[ModelSettings, CtcLossSettings, SearchSettings]):
    """ASR with connectionist temporal classification (Graves et al., 2006)."""

    def build(self, materials: Materials) -> RecogniserBuilder[SearchSettings]:
        from stapes.families.ctc.builder import CtcBuilder

        return CtcBuilder(self, materials)
