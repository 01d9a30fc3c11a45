"""Importing torchaudio, and getting float64 precision from its filterbanks.

Call torchaudio while a module is built, or from a data loader, and never in a method that is
exported: an export must run where torchaudio is not installed.
"""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

import torch
from torch.overrides import TorchFunctionMode

from stapes.errors import StapesError


def import_torchaudio() -> ModuleType:
    """Import and return the `torchaudio` package.

    Raises:
        StapesError: It is missing, or was built for another torch than the installed one, as
            PyPI's CUDA wheel is beside a CPU build of torch.
    """
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        # A version such as 2.13.0+cpu ends with the name of the index that it came from.
        build = torch.__version__.partition("+")[2] or "cpu"
        raise StapesError(
            f"torchaudio cannot be imported beside torch {torch.__version__} "
            f"({str(error).rstrip('.')}). Install a matching pair: either the torchaudio for this "
            "torch, with `pip install --force-reinstall --no-deps torchaudio --index-url "
            f"https://download.pytorch.org/whl/{build}`, or both from PyPI, with `pip install "
            "--force-reinstall 'torch>=2.11,<2.16' torchaudio`."
        ) from None
    return torchaudio


class Float64Ranges(TorchFunctionMode):
    """A context in which `torch.arange` and `torch.linspace` return float64, in this thread only.

    torchaudio builds its filterbanks from such ranges, and has no argument for their type. Built in
    float32, the weights are off by 1e-5, and log mel features by 1e-4. Built in float64 and
    rounded once, they are the weights that stored features were computed with.
    """

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        options = dict(kwargs or {})
        if func in (torch.arange, torch.linspace):
            options["dtype"] = torch.float64
        return func(*args, **options)
