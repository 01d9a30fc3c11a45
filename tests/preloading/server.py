"""Imports one program's modules, and then runs each command that a client sends in a fork.

A command ends as any Python program does: it waits for its threads, runs its `atexit` handlers and
flushes its streams. Only then does it take a short cut, and leave its modules undestroyed.
"""

import atexit
import gc
import importlib
import marshal
import os
import runpy
import select
import socket
import sys
import tempfile
from pathlib import Path

from stapes.io.machine import die_with_parent

SCRIPTS = Path(sys.executable).parent
STAGES = "prepare resolve features cmvn vocab train average bundle export decode score report"
# They only save time: a command imports whatever else it needs.
MODULES = {
    "stapes": (
        *("torch._dynamo", "torch.distributed.run", "torchaudio", "numba", "scipy.linalg", "loky"),
        *("matplotlib.figure", "matplotlib.backends.backend_svg", "jinja2"),
        *(f"stapes.{part}.{stage}" for part in ("cli", "stages") for stage in STAGES.split()),
        *("stapes.cli.dvc", "stapes.stages.worker", "stapes.families.transducer.builder"),
    ),
    "dvc": (
        *("dvc.cli.parser", "dvc.repo.reproduce", "dvc.repo.index", "dvc.repo.experiments"),
        *("networkx", "ruamel.yaml", "pygit2", "dulwich.porcelain"),
    ),
    "snakemake": (
        *("snakemake.cli", "snakemake.workflow", "snakemake.report", "requests", "jinja2"),
        "stapes.pipeline.snakemake",
    ),
}

exit_status = None  # of this process's command, once that has called `sys.exit`


def serve(program, listener):
    """Fork twice for each command: one process runs it, and its parent reports how it ended."""
    die_with_parent()
    atexit.register(exit_at_once)  # the first to be registered is the last to run
    select.select([listener], [], [])  # the tests may never need this program
    gc.disable()
    for module in MODULES[program]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()

    connection = fork_for_each_client(listener)
    die_with_parent()
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as stream:
        request = marshal.load(stream)
    if pid := os.fork():
        watch(pid, connection)

    connection.close()
    die_with_parent()
    become_client(streams, **request)
    run_program(program)


def fork_for_each_client(listener):
    """Returns only in the forks, each with its client's connection."""
    forks = []
    while True:
        connection, _ = listener.accept()
        if not (pid := os.fork()):
            listener.close()
            return connection
        connection.close()
        forks = [fork for fork in [*forks, pid] if not os.waitpid(fork, os.WNOHANG)[0]]


def watch(pid, connection):
    """Tell the client the command's id and then its exit status. Kill it if the client ends."""
    try:
        connection.sendall(b"%d\n" % pid)
        if connection not in select.select([connection, os.pidfd_open(pid)], [], [])[0]:
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)  # the command dies with its parent


def become_client(streams, arguments, environment, folder):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv[:] = arguments
    sys.path.insert(0, str(SCRIPTS))  # as for any script
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if "STAPES_LAUNCHER_PID" in environment:  # a worker, which checks that its parent is there
        os.environ["STAPES_LAUNCHER_PID"] = str(os.getppid())
        sys.stdout.reconfigure(line_buffering=True)
    tempfile.tempdir = None
    # What a command leaves unseeded must differ from one to the next. `random` sees to that itself.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def run_program(program):
    global exit_status
    try:
        runpy.run_path(str(SCRIPTS / program), run_name="__main__")
    except SystemExit as end:
        exit_status = end.code or 0
        raise


def exit_at_once():
    """Destroying the modules would copy most of the server's memory, which takes half a second."""
    if isinstance(exit_status, int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_status)


if __name__ == "__main__":
    serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
