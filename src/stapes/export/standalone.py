"""Run as a program of its own: transcribe saved waveforms with an exported file and torch alone."""

import json
import sys

if __name__ == "__main__":
    for package in ("stapes", "torchaudio", "sentencepiece", "numba"):
        sys.modules[package] = None  # type: ignore[assignment]  # importing it now fails

    import torch

    with open(sys.argv[1], "rb") as stream:
        model = torch.jit.load(stream)
    waveforms = torch.load(sys.argv[2], weights_only=True)
    print(json.dumps({key: model(waveform) for key, waveform in waveforms.items()}))
