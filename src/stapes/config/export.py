"""Settings of the `export` stage, and what each format needs to have installed."""

from collections.abc import Callable
from importlib import metadata, util
from typing import Literal

from pydantic import Field

from stapes.config import Settings
from stapes.errors import StapesError

Format = Literal["torchscript", "onnx", "onnx_int8", "torch_export"]


def has_torchscript() -> bool:
    """Whether the installed torch still has TorchScript. This does not import torch."""
    major, minor = metadata.version("torch").split(".")[:2]
    return (int(major), int(minor)) < (2, 16)


def require_torchscript() -> None:
    """Raise StapesError if the installed torch has no TorchScript."""
    if not has_torchscript():
        raise StapesError(
            f"torch {metadata.version('torch')} has no TorchScript. Use the bundle, or the formats "
            "onnx or torch_export, or install torch<2.16."
        )


def require_onnx(*packages: str) -> None:
    """Raise StapesError unless these packages of the `onnx` extra are installed."""
    if missing := [name for name in packages if not util.find_spec(name)]:
        raise StapesError(f"ONNX needs the package {missing[0]}. Run: pip install 'stapes[onnx]'")


class ExportSettings(Settings):
    formats: tuple[Format, ...] | Literal["auto"] = "auto"
    """The formats to export: a list of `torchscript`, and for an ASR model also `onnx`, `onnx_int8`
    (quantised) and `torch_export`. `auto` is TorchScript if torch has it, and otherwise
    `torch_export` if the model supports that."""
    check_utterances: int = Field(50, ge=1)
    """The number of dev utterances, spread from the shortest to the longest, on which each export
    must give the same result as the bundle."""
    int8_tolerance: float = Field(1, ge=0)
    """The quantised `onnx_int8` export need not match the bundle exactly. Its WER on the checked
    utterances may be higher by up to this many percentage points."""

    def chosen(self, why_not: Callable[[Format], str]) -> list[Format]:
        """The formats to write. Raises StapesError if a requested one is impossible.

        Args:
            why_not: Says why the model cannot be exported in a format; empty if it can.
        """
        formats: list[Format]
        if self.formats == "auto":
            preferred: list[Format] = ["torchscript"] if has_torchscript() else []
            preferred.append("torch_export")
            formats = [name for name in preferred if not why_not(name)][:1]
        else:
            formats = list(dict.fromkeys(self.formats))
        for name in formats:
            if reason := why_not(name):
                raise StapesError(f"export.formats: {reason}. Leave out {name}.")
            if name == "torchscript":
                require_torchscript()
            elif name.startswith("onnx"):
                require_onnx("onnx", "onnxruntime", "onnxscript")
        if self.is_unusual("int8_tolerance") and "onnx_int8" not in formats:
            raise StapesError("export.int8_tolerance needs onnx_int8 in export.formats. Add it.")
        return formats
