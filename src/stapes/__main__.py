"""`stapes` as a process of its own."""

import gc
import sys

from stapes.cli import main


def run() -> int:
    # Importing torch makes so many lasting objects that walking them all, in full collections and
    # once more at the end, takes a fifth of a short command's time. Young garbage goes as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    try:
        return main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    sys.exit(run())
