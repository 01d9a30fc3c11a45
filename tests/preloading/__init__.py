"""Servers that import `stapes`, `dvc` and `snakemake` once, and fork to run each command.

A tiny pipeline is some twenty processes, which spend most of their time on imports. In a test that
uses the fixture `preloaded`, each of them starts as usual, and `client/` then hands its arguments,
environment, folder and streams to the `server.py` of its program.

A forked command is no descendant of the process that asked for it. It has the server's hash seed
and modules, and ignores a variable that a library reads only as it is imported. So a test of kills,
signals, terminals, imports or hash seeds must not use the fixture. Set STAPES_TEST_PRELOAD=0 to
give every test ordinary processes.
"""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch

from helpers import ENVIRONMENT
from preloading import server
from stapes.training.distributed.launch import TUNING

CLIENT = Path(__file__).with_name("client")
ORDINARY = {"STAPES_TEST_PRELOAD": "0"}  # for a command that must not be forked


def preloading():
    """A context in which the commands that get `ENVIRONMENT` go to the servers."""
    is_possible = sys.platform == "linux" and not torch.cuda.is_available()  # CUDA cannot fork
    if not is_possible or os.environ.get("STAPES_TEST_PRELOAD") == "0":
        return nullcontext()
    return patch.dict(ENVIRONMENT, _start_servers())


@cache
def _start_servers():
    """They end with this process. Returns the variables that send commands to them."""
    folder = tempfile.mkdtemp(prefix="preloading-")
    atexit.register(shutil.rmtree, folder)
    path = os.pathsep.join(filter(None, [str(CLIENT), ENVIRONMENT.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path}
    # Stapes sets the last of these for its workers, and they are read only as a library is loaded.
    environment = ENVIRONMENT | variables | TUNING | {"TORCH_CPP_LOG_LEVEL": "ERROR"}
    for program in server.MODULES:
        address = variables[f"STAPES_TEST_SERVER_{program.upper()}"] = f"{folder}/{program}"
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            process = subprocess.Popen(
                [sys.executable, "-P", server.__file__, program, str(listener.fileno())],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        atexit.register(_stop, process)
    return variables


def _stop(process):
    process.kill()
    process.wait()
