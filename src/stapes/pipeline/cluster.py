"""The `slurm` section of params.yaml: what each stage asks of a cluster."""

import math
from typing import Any

from pydantic import Field

from stapes.config import Settings


class Request(Settings):
    cpus: int = Field(2, ge=1)
    """CPUs, on each node."""
    memory_gb: float = Field(8, gt=0)
    """Memory, on each node."""
    minutes: int = Field(120, ge=1)
    """The time limit of one job."""
    partition: str = ""
    """Empty for `slurm.partition`."""
    constraint: str = ""
    """Features that the nodes must have."""
    extra: str = ""
    """More options for sbatch, such as `--mail-type=FAIL`."""


class ShardedRequest(Request):
    shards: int = Field(1, ge=1, le=1000)
    """Divide the work among this many jobs."""


class GpuRequest(Request):
    gpus: int = Field(0, ge=0)
    """GPUs, on each node."""
    gpu_model: str = Field("", pattern=r"^[\w.]*$")
    """Their type, as the cluster names it, such as `a100`."""


class DecodeRequest(ShardedRequest, GpuRequest):
    pass


class TrainRequest(GpuRequest):
    nodes: int = Field(1, ge=1)
    """Nodes, each with one torchrun."""
    resubmissions: int = Field(10, ge=0)
    """How often a job that paused or failed is submitted again."""


class SlurmSettings(Settings):
    account: str = ""
    """Empty for the cluster's default."""
    partition: str = ""
    """Empty for the cluster's default."""
    prepare: Request = Request()
    features: ShardedRequest = ShardedRequest()
    cmvn: Request = Request()
    vocab: Request = Request()
    train: TrainRequest = TrainRequest()
    average: Request = Request()
    export: Request = Request()
    decode: DecodeRequest = DecodeRequest()
    score: Request = Request()
    report: Request = Request()

    def shards(self, stage: str) -> int:
        return int(getattr(getattr(self, stage), "shards", 1))

    def resources(self, stage: str, gathers: bool = False) -> dict[str, Any]:
        """As Snakemake's SLURM plugin names them. A job that `gathers` shards needs no GPU."""
        request: Request = getattr(self, stage)
        resources = {
            "cpus_per_task": request.cpus,
            "mem_mb": math.ceil(1024 * request.memory_gb),
            "runtime": request.minutes,
            "slurm_account": self.account,
            "slurm_partition": request.partition or self.partition,
            "constraint": request.constraint,
            "slurm_extra": request.extra,
        }
        if isinstance(request, GpuRequest) and request.gpus and not gathers:
            # `gres` counts on each node. The plugin's `gpu` counts over the job.
            parts = ("gpu", request.gpu_model, str(request.gpus))
            resources["gres"] = ":".join(filter(None, parts))
        resources = {name: value for name, value in resources.items() if value}
        if "gres" in resources:
            resources["tasks_per_gpu"] = 0  # or it would ask for a task on every GPU
        if isinstance(request, TrainRequest):
            # With `mpi` present, the plugin leaves srun to the rule, so that signals reach the
            # launchers and not a Snakemake between. Left empty, it also allows a single node.
            resources |= {"nodes": request.nodes, "tasks": request.nodes, "mpi": ""}
        return resources


class ClusterParams(Settings):
    slurm: SlurmSettings = SlurmSettings()
