"""python -m benchmarks [NAME ...] prints the table of docs/performance.md."""

import argparse
import importlib
import os
import platform
import re
import sys
from pathlib import Path

from stapes.training.distributed.launch import TUNING

BENCHMARKS = (
    "losses",
    "fbank",
    "audio",
    "search",
    "training",
    "subsampling",
    "feeding",
    "loading",
    "sharing",
    "scale",
    "scoring",
    "listing",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(BENCHMARKS)}")
    names = parser.parse_args().names or BENCHMARKS
    if not TUNING.keys() <= os.environ.keys():  # the trainer's allocator settings, for peers too
        os.execve(sys.executable, sys.orig_argv, TUNING | dict(os.environ))

    import torch

    torch.set_flush_denormal(True)  # as in training; a peer would suffer most without it
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else platform.machine()}, ", end="")
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| What | Peer | Peer's figure | Stapes | Ratio |\n|---|---|---|---|---|")
    for name in names:
        for row in importlib.import_module(f"benchmarks.{name}").rows():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
