"""Reading a published model's weights into a network, with only one copy of them in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from stapes.errors import StapesError
from stapes.pretrained.hub import Snapshot


class PublishedWeights(Mapping[str, Tensor]):
    """A snapshot's tensors by their published names. Each is read when it is asked for."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.name, self._files = snapshot.name, dict[str, Path]()
        for file in snapshot.weights_files:
            try:
                with safe_open(file, "pt") as tensors:
                    self._files |= dict.fromkeys(tensors.keys(), file)
            except SafetensorError as error:
                raise StapesError(
                    f"{file}: is no whole safetensors file ({error}). Download or copy it again."
                ) from None

    def __getitem__(self, name: str) -> Tensor:
        with safe_open(self._files[name], "pt") as tensors:
            return tensors.get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def required(self, name: str) -> Tensor:
        """The tensor of this name. Raises StapesError if there is none."""
        if name not in self:
            raise StapesError(f"{self.name}: has no weights for {name}. Name a whole checkpoint.")
        return self[name]

    def prefix(self, prefix: str) -> str:
        """This prefix if any name has it, as the encoder's do below a head. Otherwise nothing."""
        return prefix if any(name.startswith(prefix) for name in self) else ""

    @torch.no_grad()
    def load_into(
        self,
        module: nn.Module,
        published_name: Callable[[str], str],
        derived: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Fill every tensor of a module's state dict, in that tensor's own dtype.

        Args:
            module: The module.
            published_name: Gives the name in the checkpoint of each name in the state dict.
            derived: Tensors that the caller has computed from the checkpoint's, by such names.

        Raises:
            StapesError: If a tensor is missing, or has another shape.
        """
        for name, tensor in module.state_dict().items():
            source = published_name(name)
            published = derived[source] if derived and source in derived else self.required(source)
            if published.shape != tensor.shape:
                raise StapesError(
                    f"{self.name}: {source} has the shape {tuple(published.shape)}, and "
                    f"config.json gives {tuple(tensor.shape)}. Restore the model's own files."
                )
            tensor.copy_(published)


class _NoRandomFill(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **kwargs or {})


@contextmanager
def skipping_initialisation() -> Iterator[None]:
    """Build modules without drawing their random weights, which takes seconds for a large model.

    Every weight of such a module must then be loaded.
    """
    with _NoRandomFill():
        yield
