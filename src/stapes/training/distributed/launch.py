"""Starting the training processes under torchrun. Each node runs one launcher."""

import logging
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from stapes.errors import StapesError
from stapes.io.console import HEADLINE
from stapes.io.machine import die_with_parent, usable_cores
from stapes.training.distributed.slurm import Nodes, nodes_of_step
from stapes.training.interrupts import PEER_ENDED, SIGNAL_FILE, Paused, on_signals

log = logging.getLogger(__name__)

LAUNCHER = "STAPES_LAUNCHER_PID"
MAX_THREADS = 16  # per process; more threads would mostly wait for each other
# Environment variables that speed up the workers on a CPU. A value that the user has set wins.
TUNING = {
    # Otherwise glibc returns each large tensor's memory to the system, and every step page-faults.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    # oneDNN generates a kernel for each input shape, and its default cache holds too few.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192",
    "LRU_CACHE_CAPACITY": "8192",
}
# A published model's batches have no padding to round their shapes, so its kernels are seldom used
# again, and so many would take a gigabyte.
TUNING_FOR_PUBLISHED = {name: value for name, value in TUNING.items() if "MALLOC" in name}


def under_torchrun() -> bool:
    """Whether this process is a worker that torchrun started."""
    # RANK, LOCAL_RANK and WORLD_SIZE prove nothing: enroot sets them in every container of a job.
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_process() -> bool:
    """Whether this is the one process, of all that run the same command, that sees it through.

    That is the first node's launcher, or rank 0 if the user ran torchrun.
    """
    if under_torchrun():
        return LAUNCHER not in os.environ and os.environ.get("RANK", "0") == "0"
    nodes = nodes_of_step()
    return not nodes or nodes.index == 0


def launch(
    arguments: Sequence[str],
    processes: int | Literal["auto"],
    nodes: Nodes | None,
    is_published: bool = False,
) -> None:
    """Run `stapes` in each worker under torchrun, forward signals to them, and wait for them.

    Args:
        arguments: The command line after `stapes`.
        processes: How many there are on each node, as `train.processes` says it.
        nodes: The nodes of a multi-node SLURM job, or None to use this machine alone.
        is_published: Whether the run starts from a published model.

    Raises:
        Paused: If the workers saved the run and paused.
        StapesError: If a worker failed. It carries the workers' messages, each once.
    """
    for name, value in (TUNING_FOR_PUBLISHED if is_published else TUNING).items():
        os.environ.setdefault(name, value)
    with tempfile.TemporaryDirectory(prefix="stapes-") as folder:
        signal_file = Path(folder) / "signal"
        os.environ[SIGNAL_FILE] = str(signal_file)
        with on_signals(partial(_pass_on, signal_file)):
            statuses = _torchrun([f"--log-dir={folder}", *_options(processes, nodes)], arguments)
        if statuses:
            raise _failure(statuses, {path.read_text() for path in Path(folder).glob("message-*")})


@contextmanager
def under_launcher() -> Iterator[None]:
    """Wrap a worker's work, so that the worker dies when its launcher does.

    A user's error is written to a file for the launcher, which prints it once for all ranks.
    """
    die_with_parent()  # an orphan would keep its GPU and the run's lock
    if os.environ.get(LAUNCHER, str(os.getppid())) != str(os.getppid()):
        raise SystemExit(1)  # the launcher died before die_with_parent took effect
    try:
        yield
    except (StapesError, OSError) as cause:
        if SIGNAL_FILE not in os.environ:  # the user ran torchrun, so no launcher will print it
            raise
        error = StapesError.of(cause)
        try:
            Path(os.environ[SIGNAL_FILE]).with_name(f"message-{os.getpid()}").write_text(str(error))
        except OSError:
            raise error from None
        raise SystemExit(error.exit_status) from None


def _pass_on(file: Path, name: str) -> None:
    """Forward a signal to the workers through the signal file. A second Ctrl-C exits at once."""
    if name == "SIGINT" and file.exists():
        shutil.rmtree(file.parent, ignore_errors=True)
        os._exit(130)  # the workers die with their launcher; torchrun would wait for them
    if name == "SIGINT":
        log.info("Saving. Press Ctrl-C again to stop at once.", extra=HEADLINE)
    file.write_text(name)


def _options(asked: int | Literal["auto"], nodes: Nodes | None) -> list[str]:
    """The options for torchrun. This also sets the number of threads in each worker."""
    import torch

    gpus = torch.cuda.device_count()
    processes = max(1, gpus) if asked == "auto" else asked
    if 0 < gpus < processes:
        raise StapesError(
            f"train.processes is {processes}, but only {gpus} GPUs are visible. Lower it, or hide "
            "the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    os.environ["OMP_NUM_THREADS"] = str(min(max(1, usable_cores() // processes), MAX_THREADS))
    # When torchrun handles a signal, it gives the workers only 30 s, and closes the store that the
    # other nodes still use. So it gets only SIGQUIT. On the other signals it keeps running until
    # the workers have saved and exited.
    options = [f"--nproc-per-node={processes}", "--signals-to-handle=SIGQUIT"]
    if not nodes:
        return [*options, "--standalone", "--local-addr=127.0.0.1"]
    return [
        *options,
        f"--nnodes={nodes.count}",
        f"--node-rank={nodes.index}",
        f"--master-addr={nodes.address}",
        f"--master-port={nodes.port}",
    ]


def _torchrun(options: Sequence[str], arguments: Sequence[str]) -> list[int]:
    """Run torchrun in this process, and return the exit statuses of the workers that failed."""
    from torch.distributed import DistError
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ[LAUNCHER] = str(os.getpid())
    # A failed worker has already reported its error, and torchrun's report would bury it.
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    try:
        torchrun.run(torchrun.parse_args([*options, "-m", "--", "stapes", *arguments]))
    except SignalException:
        raise StapesError("training was interrupted. Run the same command to resume.") from None
    except DistError as error:
        raise StapesError(
            f"the nodes could not meet: {str(error).splitlines()[0]}. Check that they reach each "
            "other, or set MASTER_ADDR and MASTER_PORT."
        ) from None
    except ChildFailedError as error:
        return [failure.exitcode for failure in error.failures.values()]
    return []


def _failure(statuses: Sequence[int], messages: set[str]) -> StapesError:
    # Once a worker has ended, torchrun sends the others SIGTERM.
    if killed := [-status for status in statuses if status < 0 and status != -signal.SIGTERM]:
        return StapesError(
            f"a training process was killed: {signal.strsignal(killed[0])}. If memory ran out, "
            "lower batch.seconds (for text, tokens); otherwise run the same command to resume."
        )
    causes = sorted(messages - {PEER_ENDED}) or [PEER_ENDED]
    return (Paused if Paused.exit_status in statuses else StapesError)("\n".join(causes))
