"""Settings of the `export` stage."""

from importlib import metadata, util
from typing import Literal

from pydantic import Field

from stapes.config import Settings
from stapes.errors import StapesError

Format = Literal["torchscript", "onnx", "onnx_int8", "torch_export"]
# Where each goes, within the stage's output.
PLACES = {
    "torchscript": "model.pt",
    "onnx": "onnx",
    "onnx_int8": "onnx_int8",
    "torch_export": "torch_export",
}
RECORD = "export.json"
LABEL = "stapes.json"  # inside a TorchScript file
VERSION = 1  # of that label, and of the record of all the formats
GRAPHS_VERSION = 2  # of the record in a folder of graphs
EXPORT_AGAIN = "Copy it again, or export the model again."


def has_torchscript() -> bool:
    """Without the wait for importing torch."""
    major, minor = metadata.version("torch").split(".")[:2]
    return (int(major), int(minor)) < (2, 16)


def require_torchscript() -> None:
    if not has_torchscript():
        raise StapesError(
            f"torch {metadata.version('torch')} has no TorchScript. Use the bundle, or the formats "
            "onnx or torch_export, or install torch<2.16."
        )


def require_onnx(*packages: str) -> None:
    if missing := [name for name in packages if not util.find_spec(name)]:
        raise StapesError(f"ONNX needs the package {missing[0]}. Run: pip install 'stapes[onnx]'")


class ExportSettings(Settings):
    formats: tuple[Format, ...] | Literal["auto"] = "auto"
    """A list of `torchscript`, and for a recogniser `onnx`, `onnx_int8` and `torch_export`. `auto`
    is TorchScript if torch has it, and else `torch_export` if the model can take that."""
    check_utterances: int = Field(50, ge=1)
    """How many dev utterances, from the shortest to the longest, each export must get exactly as
    the bundle does."""
    int8_tolerance: float = Field(1, ge=0)
    """`onnx_int8` may instead have an error rate on those that is higher by this many points."""

    def chosen(self, obstacle: str) -> list[str]:
        """`obstacle` says why the model has no graphs, if it has none."""
        if self.formats == "auto":
            without_torchscript = [] if obstacle else ["torch_export"]
            formats = ["torchscript"] if has_torchscript() else without_torchscript
        else:
            formats = list(dict.fromkeys(self.formats))
        for name in formats:
            if name == "torchscript":
                require_torchscript()
            elif obstacle:
                raise StapesError(f"export.formats: {obstacle}. Leave out {name}.")
            elif name.startswith("onnx"):
                require_onnx("onnx", "onnxruntime", "onnxscript")
        if self.is_unusual("int8_tolerance") and "onnx_int8" not in formats:
            raise StapesError("export.int8_tolerance needs onnx_int8 in export.formats. Add it.")
        return formats
