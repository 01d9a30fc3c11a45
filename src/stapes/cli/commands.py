"""Running a subcommand: import its module, parse its options, and start its log.

Each name in `cli.COMMANDS` is a module of this package, with `add_arguments(parser)` and
`run(options)`. Its docstring is its description in `--help`. None imports torch before it needs to,
so that `--help` and mistakes are answered at once. The other modules hold what commands share.
"""

import argparse
import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.console import start_logging


def run_command(arguments: Sequence[str]) -> None:
    """Run the subcommand that these arguments, which follow `stapes`, describe."""
    command, *rest = arguments
    module = importlib.import_module(f"stapes.cli.{command}")
    parser = argparse.ArgumentParser(prog=f"stapes {command}", description=module.__doc__)
    module.add_arguments(parser)
    parser.add_argument("--log", type=Path, metavar="FILE", help="also append messages here")
    options = parser.parse_args(rest, argparse.Namespace(arguments=arguments))
    _check_log(options)
    start_logging(options.log)
    module.run(options)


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
