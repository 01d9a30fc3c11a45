"""Saving, loading and checking a model as one TorchScript file."""

import copy
import io
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch

from stapes.config.export import require_torchscript
from stapes.errors import StapesError
from stapes.export.archives import copy_reproducibly, is_archive, require_whole
from stapes.export.layout import EXPORT_AGAIN, LABEL, VERSION
from stapes.export.standalone import Answer, ModelInput
from stapes.families.base import Family, Output
from stapes.io.files import parse_json
from stapes.nn.inference import InferenceModel
from stapes.text.tokenizer import Tokenizer


@contextmanager
def _torchscript() -> Iterator[None]:
    require_torchscript()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*torch.jit.*")  # torch.jit is deprecated
        yield


def save_scripted(
    model: InferenceModel,
    path: Path,
    sample_rate: int | None = None,
    longest_seconds: float | None = None,
) -> None:
    """Script a model and write it, with metadata that `load_scripted` returns as its `label`.

    Args:
        model: The model, joined with its search or vocoder.
        path: The file to write.
        sample_rate: The rate of its audio in Hz. None for a model of text.
        longest_seconds: The duration of its longest training utterance, if it has one.
    """
    metadata = {"sample_rate": sample_rate, "longest_seconds": longest_seconds}
    label = json.dumps({"version": VERSION, **metadata})
    with _torchscript(), io.BytesIO() as archive:
        for name in model.exported_methods():
            torch.jit.export(getattr(type(model), name))
        scripted = torch.jit.script(copy.deepcopy(model).requires_grad_(False))
        torch.jit.save(scripted, archive, _extra_files={LABEL: label})
        copy_reproducibly(archive, path)


def try_scripting(model: InferenceModel, spec: Family, tokenizer: Tokenizer) -> None:
    """Check before training that the model can be scripted, loaded and run, or raise StapesError.

    A model of text is tried on two ids of `tokenizer`, and any other on a second of noise.
    """
    example: ModelInput
    if spec.input == "text":
        reserved = tokenizer.blank_id, tokenizer.pad_id, tokenizer.bos_id, tokenizer.eos_id
        example = [next(token for token in range(len(tokenizer)) if token not in reserved)] * 2
    else:
        example = torch.rand(spec.sample_rate, generator=torch.Generator().manual_seed(0)) - 0.5
    with tempfile.TemporaryDirectory() as folder:
        try:
            save_scripted(model, file := Path(folder) / "model.pt")
            load_scripted(file)(example)
        except (StapesError, OSError):
            raise
        except Exception as error:  # the compiler raises several exception types
            raise StapesError(
                f"this model could not be exported, so it was not trained:\n{str(error).strip()}\n"
                "To train it all the same, set train.rehearse=false."
            ) from None


def load_scripted(path: Path) -> torch.jit.ScriptModule:
    """Load a TorchScript export on the CPU. The file holds code, so it must be trusted.

    Returns:
        A module with the exported methods, and with its metadata as the dictionary `label`.

    Raises:
        StapesError: The file is no Stapes export, is damaged, or does not load in this torch.
    """
    require_torchscript()
    if not is_archive(path) or not any(name.endswith(LABEL) for name in require_whole(path)):
        raise StapesError(
            f"{path}: not a Stapes export. Name export/model.pt, or the model/ folder."
        )
    extras = {LABEL: b""}
    try:
        with _torchscript(), path.open("rb") as stream:
            scripted = torch.jit.load(stream, "cpu", _extra_files=extras)
    except (RuntimeError, ValueError) as error:
        raise StapesError(
            f"{path}: cannot be loaded by this torch ({str(error).strip()[:200]}). Export the "
            "model again with it."
        ) from None
    needs = {"longest_seconds?": float | None}
    scripted.label = parse_json(extras[LABEL].decode(), str(path), VERSION, needs, EXPORT_AGAIN)
    return scripted


def run_alone(path: Path, inputs: Mapping[str, ModelInput], output: Output) -> dict[str, Answer]:
    """Run an export on each input in a new process that cannot import Stapes.

    Returns:
        The model's outputs, under the keys of `inputs`.
    """
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "inputs.pt"
        torch.save(dict(inputs), saved)
        script = Path(__file__).with_name("standalone.py").read_text()
        command = [sys.executable, "-c", script, str(path), str(saved), output]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise StapesError(
                f"the exported model does not run on its own:\n{result.stderr[-2000:]}"
            )
        return torch.load(saved, weights_only=True)
