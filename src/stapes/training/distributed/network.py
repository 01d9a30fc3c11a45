"""Choosing the network interface over which the nodes' CPUs reach each other.

gloo listens on the address that the host's name resolves to. On Debian that is 127.0.1.1, which no
other node can reach.
"""

import os
import socket
from ipaddress import ip_address

import psutil
from torch.distributed import Store  # type: ignore[attr-defined]

INTERFACE = "GLOO_SOCKET_IFNAME"


def choose_interface(store: Store, rank: int, size: int) -> None:
    """Have gloo use the interface that routes to the master, unless the user has named one.

    The master's own name may be a loopback address to itself. It then learns from the other nodes
    which address they know it by. All ranks must call this together.
    """
    port = int(os.environ["MASTER_PORT"])
    own = str(socket.getaddrinfo(os.environ["MASTER_ADDR"], port, type=socket.SOCK_DGRAM)[0][4][0])
    store.set(f"master address/{rank}", own)
    others = (store.get(f"master address/{other}").decode() for other in range(size))
    master = next((each for each in (own, *others) if not ip_address(each).is_loopback), own)
    if interface := _interface_towards(master, port):
        os.environ.setdefault(INTERFACE, interface)


def _interface_towards(address: str, port: int) -> str | None:
    family = socket.AF_INET6 if ip_address(address).version == 6 else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, port))  # for UDP that sends nothing, and only looks up the route
        source = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if source in (a.address for a in own)), None)
