"""Choosing the kernels with which torch trains on a GPU. These choices hold for the process."""

import os

import torch


def choose_kernels(precision: str, deterministic: bool) -> None:
    """Set torch's flags for `train.precision`, once it is resolved, and `train.deterministic`."""
    # By default cuDNN rounds float32 to TF32, and matrix products do not. Under autocast that suits
    # what is left in float32: LSTMs, which need the speed, and features and losses, which do not.
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    # cuDNN's attention makes a plan for each new shape, and most batches of speech have one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.use_deterministic_algorithms(deterministic)
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        # Filling every new tensor with NaNs only helps to find faults, and takes time.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # The host's own tensors are tiny, and idle threads would spin on the loader workers' cores.
    torch.set_num_threads(1)
