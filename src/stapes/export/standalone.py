"""A script that runs a TorchScript export on saved inputs, with torch and without Stapes.

Its arguments are the export, a file of inputs, and the family's `output`. It overwrites the file
of inputs with the model's outputs.
"""

from __future__ import annotations

import gc
import sys
from typing import TYPE_CHECKING, TypeAlias, cast

if TYPE_CHECKING:
    from torch import Tensor, nn

    from stapes.nn.inference import Translator
    from stapes.recognition.recogniser import Recogniser

# Tokens, a waveform, or if the corpus has no audio, features (1, frames, bins).
ModelInput: TypeAlias = "list[int] | Tensor"
# A text, a log-probability, or an embedding or a waveform.
Answer: TypeAlias = "str | float | Tensor"


def answer(model: nn.Module, model_input: ModelInput, output: str) -> Answer:
    """Run an inference model or its export on one input. `output` is that of its family."""
    if isinstance(model_input, list) or model_input.dim() < 3:
        return model(model_input)
    features, lengths = model_input, model_input.new_tensor([model_input.size(1)]).long()
    if output == "transcript":
        return cast("Recogniser", model).transcribe_features(features, lengths)[0]
    translator = cast("Translator[Tensor]", model)
    state = features.new_zeros(1, translator.state_size)
    [nbest], _ = translator.nbest_in_turn(features, lengths, state, [""])
    best_text, _ = nbest[0]
    return best_text


if __name__ == "__main__":
    for package in ("stapes", "torchaudio", "sentencepiece", "numba"):
        sys.modules[package] = None  # type: ignore[assignment]  # importing it now fails

    gc.disable()  # importing torch takes most of the time, and makes almost no garbage
    import torch

    gc.freeze()
    export_file, inputs_file, output = sys.argv[1:]
    with open(export_file, "rb") as stream:
        model = torch.jit.load(stream)
    inputs = torch.load(inputs_file, weights_only=True)
    answers = {key: answer(model, model_input, output) for key, model_input in inputs.items()}
    torch.save(answers, inputs_file)
