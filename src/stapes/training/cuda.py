"""Checking the GPUs' driver, and choosing the kernels with which torch trains on a GPU."""

import os
import warnings

import torch

from stapes.errors import StapesError
from stapes.io.machine import output_of
from stapes.nn import flash
from stapes.training.config import TrainSettings


def driver_version() -> str:
    """The version of NVIDIA's driver, or "" if `nvidia-smi` finds no GPU."""
    lines = output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").split()
    return lines[0] if lines and lines[0][0].isdigit() else ""


def require_working_driver() -> None:
    """Raise StapesError if GPUs are visible and CUDA cannot start. torch would use the CPU."""
    if not (gpus := torch.cuda.device_count()):  # this asks the driver, and not the runtime
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return
    cause = f" torch says: {str(caught[0].message).partition('. ')[0]}." if caught else ""
    raise StapesError(
        f"{gpus} GPUs are visible, but torch {torch.__version__}, whose wheel is for CUDA "
        f"{torch.version.cuda}, cannot use them with the driver {driver_version() or 'here'}."
        f"{cause} Update the driver, or install a wheel of torch for the CUDA version that "
        "nvidia-smi shows. To train on the CPU, set CUDA_VISIBLE_DEVICES to nothing."
    )


def choose_kernels(precision: str, settings: TrainSettings, device: torch.device) -> None:
    """Set torch's flags for this process. `precision` is `train.precision`, once it is resolved."""
    # By default cuDNN rounds float32 to TF32, and matrix products do not. Under autocast that suits
    # what is left in float32: LSTMs, which need the speed, and features and losses, which do not.
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    # cuDNN's attention makes a plan for each new shape, and most batches of speech have one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.cudnn.benchmark = settings.cudnn_benchmark
    if precision in ("bf16", "fp16") and not settings.deterministic:
        flash.switch_on_if_it_works(device)
    torch.use_deterministic_algorithms(settings.deterministic)
    if settings.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        # Filling every new tensor with NaNs only helps to find faults, and takes time.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # The host's own tensors are tiny, and idle threads would spin on the loader workers' cores.
    torch.set_num_threads(1)
