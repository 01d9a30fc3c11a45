"""`stapes doctor`: whether this machine, or this job's nodes, can train. It is no stage."""

import socket
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from stapes.errors import StapesError
from stapes.training import health
from stapes.training.config import TrainSettings
from stapes.training.distributed.world import World, join_world
from stapes.training.health import Check
from stapes.training.loader import workers_for

PATIENCE = timedelta(seconds=90)  # for the other ranks, in an exchange
USUAL_RUN_BYTES = 5 * 2**30  # the checkpoints of a model with 100M parameters
NO_EXCHANGE = (
    "Check that the nodes reach each other, or name the interface in NCCL_SOCKET_IFNAME and "
    "GLOO_SOCKET_IFNAME. NCCL_DEBUG=INFO shows more."
)


def examine_ranks(out: Path) -> list[Check]:
    """Run the checks of every rank, in a process that torchrun has started.

    Args:
        out: The folder that training would write to.

    Returns:
        On rank 0, every rank's checks, with equal ones merged. The others get none.

    Raises:
        StapesError: If the ranks cannot reach each other.
    """
    try:
        with join_world(PATIENCE) as world:
            workers = workers_for(TrainSettings(), world)
            own = [health.check_device(world), health.check_cores(world)]
            own += [health.check_shared_memory(workers), health.check_disk(out, USUAL_RUN_BYTES)]
            checks = [*_merged(own, world), health.check_exchange(world)]
            return checks if world.is_rank0 else []
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise StapesError(
            f"the ranks could not exchange a tensor: {cause}. {NO_EXCHANGE}"
        ) from None


def _merged(own: Sequence[Check], world: World) -> list[Check]:
    """Each check once if all ranks agree on it, or else once for each rank, which it then names."""
    hosts, merged = world.gather(socket.gethostname()), list[Check]()
    for checks in zip(*world.gather(own), strict=True):
        if len(set(checks)) == 1:
            merged.append(checks[0])
            continue
        for rank, (host, check) in enumerate(zip(hosts, checks, strict=True)):
            merged.append(check._replace(finding=f"rank {rank} on {host}: {check.finding}"))
    return merged
