"""Running a subcommand: import its module, parse its options, and start its log.

Each name in `cli.COMMANDS` is a module of this package, with `add_arguments(parser)` and
`run(options)`. Its docstring is its description in `--help`. None imports torch before it needs to,
so that `--help` and mistakes are answered at once. The other modules hold what commands share.
"""

import argparse
import importlib
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.console import QUIET, start_logging
from stapes.pipeline.graph import STAGES


def run_command(arguments: Sequence[str]) -> None:
    """Run the subcommand that these arguments, which follow `stapes`, describe."""
    command, *rest = arguments
    module = importlib.import_module(f"stapes.cli.{command}")
    parser = argparse.ArgumentParser(prog=f"stapes {command}", description=module.__doc__)
    module.add_arguments(parser)
    parser.add_argument("--log", type=Path, metavar="FILE", help="also append messages here")
    if command in STAGES:
        parser.add_argument(
            "--record",
            type=Path,
            metavar="FILE",
            help="for the pipeline: afterwards, write here what the outputs were made from",
        )
    options = parser.parse_args(rest, argparse.Namespace(arguments=arguments))
    _check_log(options)
    # A user's own rule may run a stage too, and nothing would then print its error.
    is_job = any(getattr(options, name, None) for name in ("record", "shard"))
    options.is_quiet = is_job and QUIET in os.environ
    start_logging(options.log, options.is_quiet)
    with _recording(command, options) if getattr(options, "record", None) else nullcontext():
        module.run(options)


def _recording(stage: str, options: argparse.Namespace) -> AbstractContextManager[None]:
    """The context that writes `--record`, by the job that the pipeline planned beside it."""
    from stapes.pipeline.freshness import recording
    from stapes.pipeline.job import Job
    from stapes.training.distributed.launch import is_first_process

    job = Job.find(options.record.parent.parent, stage)
    if not job or job.record_file != options.record or Path(job.paths["out"]) != options.out:
        raise StapesError(
            f"{options.record}: the pipeline has planned no such job. Leave --record out of a "
            "command of your own."
        )
    if getattr(options, "set", None):
        raise StapesError("--record would not show --set. Put the settings in params.yaml.")
    return recording(job) if stage != "train" or is_first_process() else nullcontext()


def _check_log(options: argparse.Namespace) -> None:
    """Refuse a `--log` that another option names too: appending messages would spoil it."""
    if not (options.log and options.log.is_file()):
        return
    for name, value in vars(options).items():
        if name in ("log", "arguments"):
            continue
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, str | Path) and os.path.isfile(path) and options.log.samefile(path):
                raise StapesError(f"{path}: would get the messages. Name another --log.")
