"""Check that this machine can train: the GPUs' driver, each rank's device and cores, shared memory,
the disk, SLURM, and a real exchange between the ranks. Under srun, it checks the job's nodes."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.cli.options import positive
from stapes.errors import StapesError
from stapes.training.distributed.launch import (
    is_first_process,
    launch,
    under_launcher,
    under_torchrun,
)
from stapes.training.distributed.slurm import nodes_of_step

if TYPE_CHECKING:
    from stapes.training.health import Check


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default="exp",
        metavar="DIR",
        help="the folder that training would write to (default: exp)",
    )
    parser.add_argument(
        "--processes",
        type=positive,
        metavar="N",
        help="the ranks on each node (default: one for each GPU)",
    )


def run(options: Namespace) -> None:
    from stapes.stages.doctor import examine_ranks
    from stapes.training.health import check_driver, check_slurm

    if under_torchrun():
        with under_launcher():
            _print(checks := examine_ranks(options.out))
            _require_healthy(checks)
        return
    driver = check_driver()
    checks = [driver, check_slurm()] if is_first_process() else [driver]
    _print([check for check in checks if check.remedy or is_first_process()])
    _require_healthy([driver])  # without it, the ranks cannot start
    launch(options.arguments, options.processes or "auto", nodes_of_step())
    _require_healthy(checks)


def _print(checks: Sequence["Check"]) -> None:
    for subject, finding, remedy in checks:
        print(f"{'FAULT' if remedy else 'ok':7}{subject:15}{finding}", flush=True)
        if remedy:
            print(f"{'':22}{remedy}", flush=True)


def _require_healthy(checks: Sequence["Check"]) -> None:
    if failed := dict.fromkeys(check.subject for check in checks if check.remedy):
        raise StapesError(f"found faults in: {', '.join(failed)}. The remedies are above.")
