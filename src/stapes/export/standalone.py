"""Run as a program of its own: give saved inputs to an exported file, with torch alone."""

import gc
import sys
from typing import Any


def takes_audio(model: Any) -> bool:
    return hasattr(model, "sample_rate") and not hasattr(model, "reads_text")


def answer(model: Any, given: Any) -> Any:
    """For tokens, a waveform, or features (1, frames, bins) if the corpus has no audio."""
    if isinstance(given, list) or given.dim() < 3:
        return model(given)
    lengths = given.new_tensor([given.size(1)]).long()
    if hasattr(model, "transcribe_features"):
        return model.transcribe_features(given, lengths)[0]
    return model.nbest_in_turn(given, lengths, given.new_zeros(1, model.state_size), [""])[0][0][0][
        0
    ]


if __name__ == "__main__":
    for package in ("stapes", "torchaudio", "sentencepiece", "numba"):
        sys.modules[package] = None  # type: ignore[assignment]  # importing it now fails

    gc.disable()  # the import is most of this program's time, and makes no garbage to speak of
    import torch

    gc.freeze()
    with open(sys.argv[1], "rb") as stream:
        model = torch.jit.load(stream)
    inputs = torch.load(sys.argv[2], weights_only=True)
    torch.save({key: answer(model, given) for key, given in inputs.items()}, sys.argv[2])
