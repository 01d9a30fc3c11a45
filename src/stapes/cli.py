"""The `stapes` command. A subcommand's module is imported only when it runs."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import TextIO, cast

from stapes import __version__
from stapes.console import STANDARD_OUTPUT, NamedOutput, start_logging
from stapes.errors import StapesError, suggest
from stapes.stages import run_command

COMMANDS = {
    "init": "make a project that Snakemake and DVC can run",
    "prepare": "read a corpus into checked manifests",
    "check": "find what is wrong with a corpus for a recipe",
    "write": "write a corpus for Kaldi, WeNet or NeMo",
    "features": "compute features as Kaldi archives",
    "cmvn": "gather mean and variance statistics",
    "vocab": "learn the vocabulary",
    "train": "train under torchrun, or resume",
    "average": "average checkpoints into a bundle",
    "export": "write and check TorchScript, ONNX or torch.export files",
    "decode": "run a bundle on the dev and test sets",
    "score": "measure error rates, BLEU, perplexity or the quality of audio",
    "report": "write an experiment's HTML report",
    "compare": "set experiments side by side, and test their differences",
    "transcribe": "transcribe recordings, as text or subtitles",
    "align": "find the times of a known transcript's words",
    "translate": "translate text or audio files",
    "synthesize": "speak text",
    "denoise": "remove the noise from recordings",
    "convert": "say recordings again in another voice",
    "dvc": "run one stage of dvc.yaml",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    listing = "\n".join(f"  {name:12}{purpose}" for name, purpose in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="stapes",
        description="Train speech models reproducibly.",
        epilog=f"commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"stapes {__version__}")
    parser.add_argument("command", help="one of those below; each has its own --help")
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    if command not in COMMANDS:
        parser.error(f"there is no command '{command}'. {suggest(command, COMMANDS)}")

    start_logging(None)
    try:
        with redirect_stdout(cast(TextIO, NamedOutput(sys.stdout))):
            run_command(arguments)
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        _discard_output()
        return 141
    except (StapesError, OSError) as cause:
        error = StapesError.of(cause)
        with suppress(OSError):  # the terminal is told first, and the log's disk may be full
            logging.getLogger("stapes").error("stapes: %s: %s", error.heading, error)
        if getattr(cause, "filename", None) == STANDARD_OUTPUT:
            _discard_output()
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


def _discard_output() -> None:
    """Or Python would try once more to write it at exit, and print that failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
