"""Starting the training processes under torchrun: one launcher on each node."""

import logging
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from stapes.errors import StapesError
from stapes.machine import die_with_parent, usable_cores
from stapes.training.config import TrainSettings
from stapes.training.interrupts import PEER_ENDED, SIGNAL_FILE, Paused, on_signals
from stapes.training.slurm import Nodes

log = logging.getLogger(__name__)

LAUNCHER = "STAPES_LAUNCHER_PID"
MOST_THREADS = 16  # in one process; beyond that, they mostly wait for each other
TUNING = {
    # glibc would hand each large tensor back to the system, and fault it in again at every step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    # oneDNN generates code for each shape that it meets, and by default remembers too few.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192",
    "LRU_CACHE_CAPACITY": "8192",
}


def under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def launch(arguments: Sequence[str], settings: TrainSettings, nodes: Nodes | None) -> None:
    """Run `stapes` with these arguments under torchrun, and wait for it."""
    with tempfile.TemporaryDirectory(prefix="stapes-") as name:
        os.environ[SIGNAL_FILE] = str(file := Path(name) / "signal")
        with on_signals(partial(_pass_on, file)):
            statuses = _torchrun([f"--log-dir={name}", *_options(settings, nodes)], arguments)
        if statuses:
            raise _failure(statuses, {path.read_text() for path in Path(name).glob("message-*")})


@contextmanager
def under_launcher() -> Iterator[None]:
    """For a worker: die with the launcher, and leave errors for it to tell once."""
    die_with_parent()  # an orphan would keep its GPU and the run's lock
    if os.environ.get(LAUNCHER, str(os.getppid())) != str(os.getppid()):
        raise SystemExit(1)  # it died before that request
    try:
        yield
    except (StapesError, OSError) as cause:
        if SIGNAL_FILE not in os.environ:  # under a torchrun of the user's own
            raise
        error = StapesError.of(cause)
        try:
            Path(os.environ[SIGNAL_FILE]).with_name(f"message-{os.getpid()}").write_text(str(error))
        except OSError:
            raise error from None
        raise SystemExit(error.exit_status) from None


def _pass_on(file: Path, name: str) -> None:
    if name == "SIGINT" and file.exists():
        shutil.rmtree(file.parent, ignore_errors=True)
        os._exit(130)  # the workers die with their launcher; torchrun would wait for them
    if name == "SIGINT":
        log.info("Saving. Press Ctrl-C again to stop at once.")
    file.write_text(name)


def _options(settings: TrainSettings, nodes: Nodes | None) -> list[str]:
    import torch

    gpus = torch.cuda.device_count()
    processes = max(1, gpus) if settings.processes == "auto" else settings.processes
    if 0 < gpus < processes:
        raise StapesError(
            f"train.processes is {processes}, but only {gpus} GPUs are visible. Lower it, or hide "
            "the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    os.environ["OMP_NUM_THREADS"] = str(min(max(1, usable_cores() // processes), MOST_THREADS))
    # On a signal of its own, torchrun would give the workers 30 s, and close the store that the
    # other nodes still use. Ours leave it running until the workers have saved and ended.
    options = [f"--nproc-per-node={processes}", "--signals-to-handle=SIGQUIT"]
    if not nodes:
        return [*options, "--standalone", "--local-addr=127.0.0.1"]
    return [
        *(*options, f"--nnodes={nodes.count}", f"--node-rank={nodes.index}"),
        *(f"--master-addr={nodes.address}", f"--master-port={nodes.port}"),
    ]


def _torchrun(options: Sequence[str], arguments: Sequence[str]) -> list[int]:
    """The exit statuses of the workers that failed."""
    from torch.distributed import DistError
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ[LAUNCHER] = str(os.getpid())
    for name, value in TUNING.items():
        os.environ.setdefault(name, value)
    # A worker has already said what went wrong; torchrun's own account would bury that.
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
