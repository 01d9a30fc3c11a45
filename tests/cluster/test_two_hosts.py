"""Two nodes in network namespaces of their own, joined by a virtual cable."""

import os
import subprocess

import pytest

from helpers import ENVIRONMENT, run, wait_for

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("STAPES_TEST_SLURM" not in os.environ, reason="run `make test-slurm`"),
]

# As on Debian, a host's own name is a loopback address to itself.
NODE = """
set -e
hostname node$NODE
echo 127.0.1.1 node$NODE >hosts$NODE
echo 10.9.0.$OTHER node$OTHER >>hosts$NODE
mount --bind hosts$NODE /etc/hosts
touch ready$NODE
read -r cable
ip link set lo up
ip addr add 10.9.0.$NODE/24 dev $cable
ip link set $cable up
exec stapes doctor
"""
STEP = {"SLURM_STEP_NUM_NODES": "2", "SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0"}


def test_two_nodes_find_each_other_though_their_names_resolve_to_loopback(tmp_path):
    # SLURM's daemons are in another namespace, and the real scontrol would wait for them.
    (tools := tmp_path / "bin").mkdir()
    (tools / "scontrol").write_text("#!/bin/sh\necho SLURM_VERSION = 0\n")
    (tools / "scontrol").chmod(0o755)
    environment = {name: value for name, value in ENVIRONMENT.items() if "GLOO" not in name}
    environment |= STEP | {"MASTER_ADDR": "node1", "PATH": f"{tools}:{ENVIRONMENT['PATH']}"}
    nodes = [
        subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "bash", "-c", NODE],
            env=environment | {"NODE": f"{n}", "OTHER": f"{3 - n}", "SLURM_NODEID": f"{n - 1}"},
            cwd=tmp_path,
            text=True,
            **dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
            stderr=subprocess.STDOUT,
        )
        for n in (1, 2)
    ]
    try:
        wait_for(lambda: len(list(tmp_path.glob("ready*"))) == 2)
        ends = (("name", f"eth{n}", "netns", node.pid) for n, node in enumerate(nodes))
        run("ip", "link", "add", *next(ends), "type", "veth", "peer", *next(ends))
        for n, node in enumerate(nodes):
            print(f"eth{n}", file=node.stdin, flush=True)
        printed = "".join(node.communicate(timeout=300)[0] for node in nodes)
    finally:
        for node in nodes:
            node.kill()
    assert "ok     exchange       2 ranks sum" in printed, printed
