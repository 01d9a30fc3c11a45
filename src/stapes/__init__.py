"""Stapes trains ASR, TTS and other speech models reproducibly."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stapes.inference.loading import load

__all__ = ["__version__", "load"]
__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    """Import `load` on first use, so that importing the package does not wait for torch."""
    if name != "load":
        raise AttributeError(f"module 'stapes' has no attribute '{name}'")
    return importlib.import_module("stapes.inference.loading").load
