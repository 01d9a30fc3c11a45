"""Hands this process's command to the server of its program, and ends as the command does.

Python imports this as it starts, if the folder is on PYTHONPATH.
"""

import marshal
import os
import signal
import socket
import sys


def command():
    """The program's name and its `sys.argv`."""
    if sys.orig_argv[1:4] == ["-u", "-m", "stapes"]:  # as torchrun starts a worker
        return "stapes", ["stapes", *sys.argv[1:]]
    return os.path.basename(sys.argv[0]), sys.argv


def suits_a_server():
    """A server has loaded its libraries for one thread, and is no part of a cluster's job."""
    return (
        os.environ["PYTHONPATH"].startswith(os.path.dirname(__file__))  # no other copy of Stapes
        and os.environ.get("OMP_NUM_THREADS") == "1"
        and "SLURM_JOB_ID" not in os.environ
        and os.environ.get("STAPES_TEST_PRELOAD") != "0"
    )


def hand_over(address, arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        request = {"arguments": arguments, "environment": dict(os.environ), "folder": os.getcwd()}
        connection.sendall(marshal.dumps(request))
        replies = connection.makefile()
        pid = int(replies.readline())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda number, _: os.kill(pid, number))
        status = int(replies.readline())
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


program, arguments = command()
address = os.environ.get(f"STAPES_TEST_SERVER_{program.upper()}")
if address and suits_a_server():
    try:
        hand_over(address, arguments)
    except Exception as error:  # Python would go on, and run the command a second time
        print(f"The server for {program} failed: {error!r}", file=sys.stderr, flush=True)
        os._exit(70)
