"""Tensors on disk, as safetensors. Nothing is pickled."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from stapes.errors import StapesError
from stapes.files import parse_json, replacing

STATE_VERSION = 1


def save_weights(
    path: Path, weights: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Cloned, because safetensors refuses tied weights.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def load_weights(path: Path) -> dict[str, Tensor]:
    return _load(path)[0]


def save_state(path: Path, state: Mapping[str, Any]) -> None:
    """Save nested dicts and lists of tensors and JSON values in one file."""
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        tensors[name := str(len(tensors))] = tensor
        return {"tensor": name}

    text = json.dumps({"version": STATE_VERSION, **state}, default=set_aside)
    save_weights(path, tensors, {"state": text})


def load_state(path: Path) -> dict[str, Any]:
    tensors, metadata = _load(path)
    parse_json(metadata.get("state", ""), str(path), STATE_VERSION)

    def put_back(node: dict[str, Any]) -> Any:
        return (
            tensors[node["tensor"]]
            if list(node) == ["tensor"] and isinstance(node["tensor"], str)
            else node
        )

    return dict(json.loads(metadata["state"], object_hook=put_back))


def holds_state(path: Path) -> bool:
    with _opened(path) as file:
        return "state" in (file.metadata() or {})


def _load(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with _opened(path) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, file.metadata() or {}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise StapesError(
            f"{path}: not a whole safetensors file ({error}). Copy it again from where it was made."
        ) from None
