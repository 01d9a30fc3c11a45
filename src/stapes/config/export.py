"""Settings of the `export` stage, and what each format needs to have installed."""

from collections.abc import Callable
from importlib import metadata, util
from typing import Annotated, Literal

from pydantic import Field

from stapes.config import Formerly, Settings
from stapes.errors import StapesError

Graphs = Literal["onnx", "onnx_int8", "onnx_streaming", "onnx_streaming_int8", "torch_export"]
Format = Literal["torchscript", Graphs, "transformers", "ctranslate2"]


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


def require_packages(title: str, *packages: str) -> None:
    """Raise StapesError unless these packages are installed, of the extra for `ONNX`, say."""
    if missing := [name for name in packages if not util.find_spec(name)]:
        raise StapesError(
            f"{title} needs the package {missing[0]}. Run: pip install 'stapes[{title.lower()}]'"
        )


class ExportSettings(Settings):
    formats: tuple[Format, ...] | Literal["auto"] = "auto"
    """The formats to export: a list of `torchscript`, `onnx`, `onnx_int8` (quantised),
    `onnx_streaming`, `onnx_streaming_int8`, `torch_export`, `transformers` and `ctranslate2`, where
    the model has them. `auto` is TorchScript, or if torch has none, `torch_export`."""
    check_utterances: int = Field(50, ge=1)
    """The number of dev utterances, spread from the shortest to the longest, on which each export
    must give the same result as the bundle."""
    int8_tolerance: float = Field(1, ge=0)
    """An export in int8 need not match the bundle exactly. Its WER on the checked
    utterances may be higher by up to this many percentage points."""
    timing: Annotated[Literal["auto", "always", "never"], Formerly("auto")] = "auto"
    """Whether to measure the real-time factor of an ASR model's exports, for the report. `auto`
    does if you list the formats. The times, and so the report, differ from one run to the next."""

    @property
    def is_timed(self) -> bool:
        return self.formats != "auto" if self.timing == "auto" else self.timing == "always"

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
                require_packages("ONNX", "onnx", "onnxruntime", "onnxscript")
            elif name == "ctranslate2":
                require_packages("CTranslate2", "ctranslate2", "transformers")
        if self.is_unusual("int8_tolerance") and not any(name.endswith("int8") for name in formats):
            raise StapesError("export.int8_tolerance needs onnx_int8 in export.formats. Add it.")
        return formats
