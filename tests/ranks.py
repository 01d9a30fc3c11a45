"""Two real processes, joined by gloo. They are forked, which spares each test torch's import."""

import gc
import multiprocessing
import os
import pickle
import socket

from toy_tasks import Killed, trainer_for, weights_of

from stapes.errors import StapesError
from stapes.training.distributed.sharded_tensors import whole
from stapes.training.distributed.world import join_world

LIMIT_SECONDS = 90


def as_two_ranks(work):
    """Each rank's result, or the error that it raised."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def main(rank):
        gc.disable()  # nothing may depend on it to end
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo"
        )
        os.environ.update(
            MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_RUN_ID="none"
        )
        try:
            result = work()
        except (StapesError, Killed) as error:
            result = error
        results.put((rank, pickle.dumps(result)))

    ranks = [context.Process(target=main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    try:
        found = dict(results.get(timeout=LIMIT_SECONDS) for _ in ranks)
        for process in ranks:
            process.join(LIMIT_SECONDS)
            assert process.exitcode == 0  # it ended by itself
    finally:
        for process in ranks:
            process.kill()
            process.join()
    return [pickle.loads(found[rank]) for rank in range(2)]


def on_two_ranks(work):
    def joined():
        with join_world() as world:
            return work(world)

    return as_two_ranks(joined)


def train_on_two(make, folder, **settings):
    def work(world):
        history = trainer_for(task := make(world.rank), folder, world, **settings).run()
        return {"weights": weights_of(task, whole), "seen": task.seen, "history": history}

    return on_two_ranks(work)
