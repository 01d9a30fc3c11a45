"""A model as one TorchScript file."""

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
from typing import Any

import torch

from stapes.errors import StapesError
from stapes.export.archives import copy_without, is_archive, require_whole
from stapes.export.config import EXPORT_AGAIN, LABEL, VERSION, require_torchscript
from stapes.export.standalone import takes_audio
from stapes.files import parse_json


@contextmanager
def _torchscript() -> Iterator[None]:
    require_torchscript()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*torch.jit.*")  # its deprecation
        yield


def save_scripted(assembled: Any, path: Path, longest_seconds: float | None = None) -> None:
    facts = {
        "sample_rate": getattr(assembled, "sample_rate", None),
        "longest_seconds": longest_seconds,
    }
    label = json.dumps({"version": VERSION, **facts})
    with _torchscript(), io.BytesIO() as archive:
        for name in assembled.exported_methods():
            torch.jit.export(getattr(type(assembled), name))
        scripted = torch.jit.script(copy.deepcopy(assembled).requires_grad_(False))
        torch.jit.save(scripted, archive, _extra_files={LABEL: label})
        # Those records quote our source and torch's, with their paths on this machine.
        copy_without(archive, path, ".debug_pkl")


def try_scripting(assembled: Any) -> None:
    """Fail now, and not after training, if the model cannot be saved, loaded and run."""
    given: Any = [1, 1]
    if takes_audio(assembled):
        given = torch.rand(assembled.sample_rate, generator=torch.Generator().manual_seed(0)) - 0.5
    with tempfile.TemporaryDirectory() as folder:
        try:
            save_scripted(assembled, file := Path(folder) / "model.pt")
            load_scripted(file)(given)
        except (StapesError, OSError):
            raise
        except Exception as error:  # the compiler raises several kinds
            raise StapesError(
                f"this model could not be exported, so it was not trained:\n{str(error).strip()}\n"
                "To train it all the same, set train.rehearse=false."
            ) from None


def load_scripted(path: Path) -> Any:
    """It has the exported methods, and a `label`. A TorchScript file is a program: trust it."""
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


def run_alone(path: Path, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Its answers in a fresh process, with torch and no Stapes."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "inputs.pt"
        torch.save(dict(inputs), saved)
        script = Path(__file__).with_name("standalone.py").read_text()
        command = [sys.executable, "-c", script, str(path), str(saved)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise StapesError(
                f"the exported model does not run on its own:\n{result.stderr[-2000:]}"
            )
        return torch.load(saved, weights_only=True)
