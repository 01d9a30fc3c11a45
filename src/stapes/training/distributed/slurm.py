"""Querying SLURM for a job's nodes and for its remaining time."""

import math
import os
import re
from dataclasses import dataclass

from stapes.errors import StapesError
from stapes.io.machine import output_of


@dataclass(frozen=True)
class Nodes:
    """The nodes of a multi-node job, as torchrun needs them.

    Attributes:
        count: The number of nodes.
        index: This node's rank, from 0.
        address: The master address, by default that of the first node.
        port: The master port.
    """

    count: int
    index: int
    address: str
    port: int


def nodes_of_step() -> Nodes | None:
    """The nodes on which srun started this command, or None if there is only one.

    Raises:
        StapesError: If srun started several tasks on a node, or if a job with several nodes ran
            the command without srun.
    """
    count = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > count:
        raise StapesError(
            "srun started more than one `stapes train` on a node, and each starts a process for "
            "every GPU. Give srun --ntasks-per-node=1."
        )
    if count == 1:
        allocated = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
        if allocated > 1 and "SLURM_STEP_ID" not in os.environ:
            raise StapesError(
                f"the job has {allocated} nodes, and this command would use one. Start it with "
                "`srun --ntasks-per-node=1` to train on all, or with `srun --nodes=1 --ntasks=1`."
            )
        return None
    # Jobs that share a node get different ports, all below the ephemeral range.
    job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_STEP_ID"])
    port = int(os.environ.get("MASTER_PORT") or 20000 + (7 * job + step) % 12000)
    address = os.environ.get("MASTER_ADDR") or _first_address(os.environ["SLURM_STEP_NODELIST"])
    return Nodes(count, int(os.environ["SLURM_NODEID"]), address, port)


def seconds_left() -> float:
    """The seconds until the job's time limit; infinite outside SLURM, or if squeue fails."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return math.inf
    return parse_duration(output_of("squeue", "--noheader", f"--jobs={job}", "--format=%L"))


def parse_duration(text: str) -> float:
    """Convert SLURM's `[[days-]hours:]minutes:seconds` to seconds. Any other text is infinite."""
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text.partition("\n")[0].strip())
    if not match:
        return math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _first_address(node_list: str) -> str:
    names = output_of("scontrol", "show", "hostnames", node_list).split()
    if not names:
        raise StapesError(f"scontrol cannot list {node_list}. Set MASTER_ADDR to its first node.")
    match = re.search(r"NodeAddr=(\S+)", output_of("scontrol", "show", "node", names[0]))
    return match[1] if match else names[0]
