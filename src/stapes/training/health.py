"""Checks of the machine that training is to run on. `stapes doctor` prints them all.

Training runs those that take no time, and warns of each that fails.
"""

import os
import shutil
import time
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import torch

from stapes.errors import StapesError
from stapes.io.machine import output_of
from stapes.io.memory import gigabytes
from stapes.training.cuda import driver_version, require_working_driver
from stapes.training.distributed.world import World
from stapes.training.loader import cores_of_rank

FEWEST_CORES_FOR_GPU = 4  # one to drive it, and three loader workers
SHARED_MEMORY = Path("/dev/shm")
# Each worker has two batches on their way, and 600 s of waveforms in float32 take 38 MB.
SHARED_BYTES_FOR_WORKER = 80e6
EXCHANGED_VALUES, EXCHANGES = 1 << 22, 5
SLURM_PLUGIN = "snakemake-executor-plugin-slurm"


class Check(NamedTuple):
    """What was found of one thing, and the remedy if that is a fault."""

    subject: str
    finding: str
    remedy: str = ""


def check_driver() -> Check:
    """Whether torch's wheel can use the machine's GPUs."""
    try:
        require_working_driver()
    except StapesError as error:
        fault, _, remedy = str(error).partition(" Update ")
        return Check("driver", fault, f"Update {remedy}")
    wheel = f"torch {torch.__version__}, for CUDA {torch.version.cuda}"
    if torch.version.cuda is None:
        wheel = f"torch {torch.__version__}, without CUDA"
    if not (driver := driver_version()):
        return Check("driver", f"{wheel}; no driver of NVIDIA's answers")
    are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.version.cuda is None and not are_hidden:
        remedy = "Install a wheel of torch for CUDA, or the GPUs will be idle."
        return Check("driver", f"{wheel}, on a machine with the driver {driver}", remedy)
    return Check("driver", f"{wheel}; driver {driver}")


def check_device(world: World) -> Check:
    """Whether this rank's GPU computes, is free, and can have the losses' kernels compiled."""
    if world.device.type != "cuda":
        return Check("device", "the CPU, as no GPU is visible")
    free, total = torch.cuda.mem_get_info(world.device)
    name = torch.cuda.get_device_name(world.device)
    finding = f"{name}, with {gigabytes(free)} of {gigabytes(total)} free"
    try:
        torch.ones(8, 8, device=world.device).matrix_power(2).sum().item()
    except RuntimeError as error:
        fault = f"{name} cannot compute: {str(error).splitlines()[0]}"
        return Check("device", fault, "Install a wheel of torch that supports this GPU.")
    if free < total / 2:
        return Check("device", finding, "End the other programs that nvidia-smi lists on it.")
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        remedy = "Install gcc. Without it, the losses run in plain torch, which is slower."
        return Check("device", f"{finding}, and no C compiler for Triton", remedy)
    return Check("device", finding)


def check_cores(world: World) -> Check:
    """Whether this rank has the cores to feed a GPU."""
    finding = f"{(cores := cores_of_rank())} for each rank"
    if world.device.type != "cuda" or cores >= FEWEST_CORES_FOR_GPU:
        return Check("cores", finding)
    remedy = (
        f"The GPU will wait for its data. Give the job {FEWEST_CORES_FOR_GPU} or more for each "
        "GPU, with slurm.train.cpus, --cpus-per-task or --cores."
    )
    return Check("cores", finding, remedy)


def check_shared_memory(workers: int) -> Check:
    """Whether there is room for the batches of this many loader workers in each local rank."""
    if not SHARED_MEMORY.is_dir():
        return Check("shared memory", f"there is no {SHARED_MEMORY} to measure")
    needed = SHARED_BYTES_FOR_WORKER * workers * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    finding = f"{gigabytes(free := shutil.disk_usage(SHARED_MEMORY).free)} free in {SHARED_MEMORY}"
    remedy = (
        f"The loader's workers may need {gigabytes(needed)}. Start the container with a larger "
        "--shm-size, or lower train.workers."
    )
    return Check("shared memory", finding, remedy if free < needed else "")


def check_disk(folder: Path, needed: float) -> Check:
    """Whether a folder, which may not exist yet, can be written and has that many bytes free."""
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    finding = f"{gigabytes(free := shutil.disk_usage(existing).free)} free in {folder}"
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        return Check("disk", f"{folder} cannot be written", "Choose another output folder.")
    remedy = (
        f"Checkpoints may need {gigabytes(needed)}. Make room, or choose another output folder."
    )
    return Check("disk", finding, remedy if free < needed else "")


def check_slurm() -> Check:
    """Whether Snakemake can submit jobs here, and learn how they end."""
    if not shutil.which("sbatch"):
        return Check("SLURM", "not on this machine")
    try:
        plugin = f"{SLURM_PLUGIN} {version(SLURM_PLUGIN)}"
    except PackageNotFoundError:
        return Check("SLURM", "Snakemake has no plugin for it", f"Run: pip install {SLURM_PLUGIN}")
    lines = (line.partition("=") for line in output_of("scontrol", "show", "config").splitlines())
    config = {key.strip(): value.strip() for key, _, value in lines}
    if "SLURM_VERSION" not in config:
        return Check("SLURM", "its controller does not answer", "See what `scontrol ping` says.")
    finding = f"{config['SLURM_VERSION']}, with PreemptMode={config.get('PreemptMode')}; {plugin}"
    if "slurmdbd" not in config.get("AccountingStorageType", ""):
        finding += ". It has no accounting, so give Snakemake --slurm-status-command squeue"
    return Check("SLURM", finding)


def check_exchange(world: World) -> Check:
    """Sum a tensor over the ranks, as a step does with its gradients. All must call it together."""
    if world.size == 1:
        return Check("exchange", "one rank, which needs none")
    expected, seconds, is_right = world.size * (world.size + 1) / 2, [], True
    for _ in range(EXCHANGES):
        values = torch.full([EXCHANGED_VALUES], world.rank + 1.0, device=world.device)
        started = time.perf_counter()
        torch.distributed.all_reduce(values)
        is_right &= bool(values.eq(expected).all())
        seconds.append(time.perf_counter() - started)
    backend = torch.distributed.get_backend()
    if not all(world.gather(is_right)):
        remedy = "Set NCCL_P2P_DISABLE=1, and ask the administrator about the IOMMU and ACS."
        return Check("exchange", f"{world.size} ranks get a wrong sum over {backend}", remedy)
    speed = max(world.gather(min(seconds)))
    finding = f"{world.size} ranks sum {values.nbytes / speed / 1e9:.2g} GB/s over {backend}"
    return Check("exchange", finding)


def quick_faults(world: World, workers: int, folder: Path, needed: float) -> Iterator[Check]:
    """The failures among the checks that training runs itself. `needed` is as in `check_disk`."""
    checks = [check_cores(world), check_shared_memory(workers), check_disk(folder, needed)]
    if torch.version.cuda is None:
        checks.append(check_driver())
    return (check for check in checks if check.remedy)
