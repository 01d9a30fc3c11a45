"""Two real processes, joined by gloo. They are forked, which spares each test torch's import."""

import gc
import multiprocessing
import os
import pickle
import socket

from toy_tasks import Killed

from stapes.errors import StapesError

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
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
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
