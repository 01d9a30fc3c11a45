"""Have a run save and pause at its next step, on whichever node it trains. The command that started
it resumes it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_out_folder, out_folder
from stapes.errors import StapesError, some_of
from stapes.io.console import harmless
from stapes.runs.listing import list_runs
from stapes.training.run_folder import PAUSE, is_finished


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="its name or its folder, as `stapes runs` shows")
    add_out_folder(parser)


def run(options: Namespace) -> None:
    out, place = out_folder(options), Path(options.run).resolve()
    training = {
        each.run_folder: each.name
        for each in list_runs(out)
        if each.state == "running" and each.run_folder and not is_finished(each.run_folder)
    }
    meant = [
        folder
        for folder, name in training.items()
        if name == options.run or place in (folder.resolve(), (folder.parents[1] / name).resolve())
    ]
    if not meant:
        others = f"These are: {some_of([*training.values()], 10)}." if training else "Nor is any."
        raise StapesError(f"{options.run}: is not training under {out}. {others}")
    if len(meant) > 1:
        folders = some_of([*map(str, meant)])
        raise StapesError(f"{options.run}: several runs have that name. Give one of: {folders}.")
    (meant[0] / PAUSE).touch()
    print(harmless(f"{training[meant[0]]} will save and pause at its next step."))
