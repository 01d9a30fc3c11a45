"""Stapes trains ASR, TTS and other speech models reproducibly."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stapes.inference.loading import load
    from stapes.pipeline.direct import train
    from stapes.stages.evaluate import evaluate
    from stapes.stages.score_texts import score

__all__ = ["__version__", "evaluate", "load", "score", "train"]
__version__ = "0.2.0"

_MODULES = {
    "evaluate": "stapes.stages.evaluate",
    "load": "stapes.inference.loading",
    "score": "stapes.stages.score_texts",
    "train": "stapes.pipeline.direct",
}


def __getattr__(name: str) -> object:
    """Import a function on first use, so that importing the package does not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'stapes' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)
