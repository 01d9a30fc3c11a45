"""One module per subcommand, with `add_arguments(parser)` and `run(options)`.

Those that `cli.COMMANDS` does not name hold what several share. A module imports torch inside
`run`, so that `--help` and mistakes are answered at once.
"""

import argparse
import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from stapes.console import start_logging
from stapes.errors import StapesError


def run_command(arguments: Sequence[str]) -> None:
    command, *rest = arguments
    module = importlib.import_module(f"{__name__}.{command}")
    parser = argparse.ArgumentParser(prog=f"stapes {command}", description=module.__doc__)
    module.add_arguments(parser)
    parser.add_argument("--log", type=Path, metavar="FILE", help="also write messages here")
    options = parser.parse_args(rest, argparse.Namespace(arguments=arguments))
    _check_log(options)
    start_logging(options.log)
    module.run(options)


def _check_log(options: argparse.Namespace) -> None:
    """Messages are appended, and would spoil a file that another option names."""
    if not (options.log and options.log.is_file()):
        return
    for name, value in vars(options).items():
        if name in ("log", "arguments"):
            continue
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, str | Path) and os.path.isfile(path) and options.log.samefile(path):
                raise StapesError(f"{path}: would get the messages. Name another --log.")
