"""The most memory that this process can get, from its machine and its control groups."""

import math
import sys
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    """An amount of memory that cannot be exceeded.

    Attributes:
        size: In bytes.
        owner: What has it, for messages, such as `this machine`.
        for_more: The remedy of getting more.
    """

    size: float
    owner: str
    for_more: str


def host_memory() -> Memory:
    """All the RAM and swap that this process may use, even if others are using it now.

    It is infinite except on Linux, since other systems add swap as it is needed.
    """
    machine = Memory(math.inf, "this machine", "use a machine with more memory")
    if sys.platform != "linux":
        return machine
    ram, swap = psutil.virtual_memory().total, psutil.swap_memory().total
    granted = min(
        min(ram, _lowest("memory.max"), _lowest("memory.limit_in_bytes"))
        + min(swap, _lowest("memory.swap.max")),
        _lowest("memory.memsw.limit_in_bytes"),
    )
    if granted < ram:
        for_more = "raise that limit (under SLURM, the stage's memory_gb)"
        return Memory(granted, "this job or container", for_more)
    return machine._replace(size=granted)


def gigabytes(size: float) -> str:
    """A number of bytes for a message, in the GB of 1024 MB that SLURM and Docker take."""
    return f"{size / 2**30:.3g} GB"


def _lowest(limit: str) -> float:
    """The lowest value of a limit's file in this process's control groups; infinite for none."""
    values = (_text_of(folder / limit).strip() for folder in _group_folders())
    return min((int(value) for value in values if value.isdecimal()), default=math.inf)


def _group_folders() -> list[Path]:
    """The folders of this process's memory group and of those above it, in cgroup v1 and v2.

    SLURM sets its limit on a group above the process's. A container sees its own as the root.
    """
    folders: list[Path] = []
    for line in _text_of(OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        if controllers in ("", "memory") and ".." not in group.parts:
            folders += [GROUPS / controllers / each for each in (group, *group.parents)]
    return folders


def _text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""
