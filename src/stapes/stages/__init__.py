"""One module per subcommand, with `add_arguments(parser)` and `run(options)`.

Those that `cli.COMMANDS` does not name hold what several share. A module imports torch inside
`run`, so that `--help` and mistakes are answered at once.
"""

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path

from stapes.console import start_logging


def run_command(arguments: Sequence[str]) -> None:
    command, *rest = arguments
    module = importlib.import_module(f"{__name__}.{command}")
    parser = argparse.ArgumentParser(prog=f"stapes {command}", description=module.__doc__)
    module.add_arguments(parser)
    parser.add_argument("--log", type=Path, metavar="FILE", help="also write messages here")
    options = parser.parse_args(rest, argparse.Namespace(arguments=arguments))
    start_logging(options.log)
    module.run(options)
