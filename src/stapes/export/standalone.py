"""Run as a program of its own: transcribe saved waveforms with an exported file and torch alone."""

import json
import sys
from typing import Any


def transcribe(model: Any, given: Any) -> str:
    """A waveform, or features (1, frames, bins) if the corpus has no audio."""
    if given.dim() < 3:
        return str(model(given))
    return str(model.transcribe_features(given, given.new_tensor([given.size(1)]).long())[0])


if __name__ == "__main__":
    for package in ("stapes", "torchaudio", "sentencepiece", "numba"):
        sys.modules[package] = None  # type: ignore[assignment]  # importing it now fails

    import torch

    with open(sys.argv[1], "rb") as stream:
        model = torch.jit.load(stream)
    inputs = torch.load(sys.argv[2], weights_only=True)
    print(json.dumps({key: transcribe(model, given) for key, given in inputs.items()}))
