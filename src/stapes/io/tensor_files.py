"""Tensors on disk, as safetensors. Nothing is pickled."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from stapes.errors import StapesError
from stapes.io.files import parse_json, replacing

STATE_VERSION = 1
# safetensors' name of each type, in the order of a file: the widest first, so that all are aligned.
_DTYPES = {
    torch.int64: "I64",
    torch.float64: "F64",
    torch.complex64: "C64",
    torch.float32: "F32",
    torch.int32: "I32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


class DamagedFile(StapesError):
    """A safetensors file is missing or corrupt, as opposed to intact but not readable now."""


def _damaged(path: Path, symptom: object) -> DamagedFile:
    return DamagedFile(
        f"{path}: not a whole safetensors file ({symptom}). Copy it again from where it was made."
    )


def save_weights(
    path: Path, weights: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write named tensors, from any device, to a safetensors file atomically."""
    # The library's writer refuses tied weights, and can hold two more copies of a model in memory.
    # This writes the same bytes, one tensor at a time.
    rank = {dtype: index for index, dtype in enumerate(_DTYPES)}
    ordered = sorted(weights.items(), key=lambda item: (rank[item[1].dtype], item[0]))
    header: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        layout = {"shape": list(tensor.shape), "data_offsets": [start, end]}
        header[name] = {"dtype": _DTYPES[tensor.dtype], **layout}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as scratch:
        scratch.write_bytes(len(text).to_bytes(8, "little") + text)
        with scratch.open("ab") as file:
            file.writelines(_bytes_of(tensor) for _, tensor in ordered if tensor.numel())


def _bytes_of(tensor: Tensor) -> memoryview:
    values = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
    return values.view(torch.uint8).numpy().data


def load_weights(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file onto the CPU. Raises DamagedFile if it is missing or corrupt."""
    return _load(path)[0]


def save_state(path: Path, state: Mapping[str, object]) -> None:
    """Write a checkpoint: nested dicts and lists of tensors and JSON values, with a checksum."""
    tensors: dict[str, Tensor] = {}

    def extract_tensor(tensor: Tensor) -> dict[str, str]:
        tensors[name := str(len(tensors))] = tensor.detach().cpu()
        return {"tensor": name}

    text = json.dumps({"version": STATE_VERSION, **state}, default=extract_tensor)
    save_weights(path, tensors, {"state": text, "checksum": checksum(tensors, text)})


def load_state(path: Path) -> dict[str, Any]:
    """Read a checkpoint that `save_state` wrote, with its tensors on the CPU.

    Raises:
        DamagedFile: It is missing or corrupt. The checkpoints of Stapes 0.1 have no checksum.
    """
    mapped, metadata = _load(path)
    # The tensors are memory-mapped, and would change if the file were overwritten during the run.
    tensors, text = (
        {name: tensor.clone() for name, tensor in mapped.items()},
        metadata.get("state", ""),
    )
    try:
        parse_json(text, str(path))
    except StapesError:
        raise _damaged(path, "it holds no run's state") from None
    parse_json(text, str(path), STATE_VERSION)
    if "checksum" in metadata and metadata["checksum"] != checksum(tensors, text):
        raise _damaged(path, "its checksum differs")

    def restore_tensor(node: dict[str, object]) -> object:
        if list(node) == ["tensor"] and isinstance(name := node["tensor"], str):
            return tensors[name]
        return node

    return dict(json.loads(text, object_hook=restore_tensor))


def checksum(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """A CRC of the tensors' names, types, shapes and values, and of any text stored with them."""
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(_bytes_of(tensor), crc)
    return f"{crc:08x}"


def holds_state(path: Path) -> bool:
    """Whether a safetensors file is a checkpoint from `save_state`, and not only weights."""
    with _opened(path) as file:
        return "state" in (file.metadata() or {})


def _load(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with _opened(path) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, file.metadata() or {}


@contextmanager
def _opened(path: Path) -> Iterator[safe_open]:
    try:
        path.open("rb").close()  # safetensors reports any failure to open as a missing file
        with safe_open(path, "pt") as file:
            yield file
    except FileNotFoundError:
        raise _damaged(path, "it does not exist") from None
    except SafetensorError as error:
        raise _damaged(path, error) from None
    except OSError as error:
        error.filename = str(path)
        raise StapesError.of(error) from None
