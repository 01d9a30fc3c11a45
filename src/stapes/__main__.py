"""The entry point of the `stapes` program, and of `python -m stapes`."""

import gc
import os
import sys

from stapes.cli import main


def run() -> int:
    """Run the command that this process was started with, and return its exit status."""
    # Importing torch creates so many lasting objects that the garbage collector's full passes over
    # them take a fifth of a short command's time. So make those passes rare, and skip the one at
    # exit. Young objects are collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    # OpenMP's idle threads spin for milliseconds, which beside a busy program makes everything
    # many times slower. Training's operators are shorter, so it spins while the cores are its own.
    if "train" not in sys.argv[1:3] and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    try:
        return main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    # `python -m` lets the working directory's files be imported, and the `stapes` program does not.
    # The engines and torchrun use both, so a plugin must find the same modules under each.
    if not sys.flags.safe_path:
        del sys.path[0]
    sys.exit(run())
