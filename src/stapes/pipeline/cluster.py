"""The `slurm` section of params.yaml: the resources that each stage requests from a cluster."""

import math
from typing import Annotated, Literal

from pydantic import Field

from stapes.config import Settings

# What `auto` asks for: this much for a job without GPUs, and this much for each GPU of a node.
CPUS, CPUS_FOR_GPU = 2, 8
MEMORY_GB, MEMORY_GB_FOR_GPU = 8, 32


class Request(Settings):
    """The resources for one stage's SLURM job."""

    cpus: Annotated[int, Field(ge=1)] | Literal["auto"] = CPUS
    """CPU cores per node. `auto` is 8 for each GPU, or 2 without one."""
    memory_gb: Annotated[float, Field(gt=0)] | Literal["auto"] = MEMORY_GB
    """Memory per node, in GB. `auto` is 32 for each GPU, or 8 without one."""
    minutes: int = Field(120, ge=1)
    """The time limit of one job, in minutes."""
    partition: str = ""
    """The partition for this stage; empty to use `slurm.partition`."""
    constraint: str = ""
    """Features that the nodes must have, as for sbatch's `--constraint`."""
    extra: str = ""
    """More options for sbatch, such as `--mail-type=FAIL`."""

    @property
    def cores(self) -> int:
        """`cpus`, with `auto` resolved."""
        return (CPUS_FOR_GPU * self._gpus or CPUS) if self.cpus == "auto" else self.cpus

    @property
    def gigabytes(self) -> float:
        """`memory_gb`, with `auto` resolved."""
        if self.memory_gb == "auto":
            return MEMORY_GB_FOR_GPU * self._gpus or MEMORY_GB
        return self.memory_gb

    @property
    def _gpus(self) -> int:
        return self.gpus if isinstance(self, GpuRequest) else 0


class ShardedRequest(Request):
    """The resources for a stage whose work can be split over several jobs."""

    shards: int = Field(1, ge=1, le=1000)
    """Split the work over this many parallel jobs."""


class GpuRequest(Request):
    """The resources for a stage that can use GPUs."""

    gpus: int = Field(0, ge=0)
    """GPUs per node."""
    gpu_model: str = Field("", pattern=r"^[\w.]*$")
    """The GPU type, as the cluster names it, such as `a100`."""


class DecodeRequest(ShardedRequest, GpuRequest):
    """The resources for a stage that decodes, which can be sharded and can use GPUs."""


class TrainRequest(GpuRequest):
    """The resources for training, which can span several nodes."""

    cpus: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    """CPU cores per node. `auto` is 8 for each GPU, or 2 without one."""
    memory_gb: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"
    """Memory per node, in GB. `auto` is 32 for each GPU, or 8 without one."""
    nodes: int = Field(1, ge=1)
    """Number of nodes. Each runs one torchrun."""
    resubmissions: int = Field(10, ge=0)
    """The most times that a job which paused, or was ended by SLURM, is submitted again. A
    preemption does not count, and a job that failed by itself is not submitted again."""


class SlurmSettings(Settings):
    """The SLURM account and partition, and the resources for each stage."""

    account: str = ""
    """The account to charge; empty for the cluster's default."""
    partition: str = ""
    """The partition for all stages that name none; empty for the cluster's default."""
    segment: DecodeRequest = DecodeRequest()
    audit: DecodeRequest = DecodeRequest()
    label: DecodeRequest = DecodeRequest()
    prepare: Request = Request()
    resolve: Request = Request()
    features: ShardedRequest = ShardedRequest()
    cmvn: Request = Request()
    vocab: Request = Request()
    train: TrainRequest = TrainRequest()
    average: Request = Request()
    tune: GpuRequest = GpuRequest()
    bundle: Request = Request()
    export: Request = Request()
    decode: DecodeRequest = DecodeRequest()
    score: Request = Request()
    report: Request = Request()

    def shards(self, stage: str) -> int:
        """The number of jobs that a stage is split into; 1 if it cannot be sharded."""
        return int(getattr(getattr(self, stage), "shards", 1))

    def resources(self, stage: str, gathers: bool = False) -> dict[str, int | str]:
        """A stage's resources, under the names that Snakemake's SLURM plugin uses.

        Set `gathers` for the job that only merges the shards' outputs, which needs no GPU.
        """
        request: Request = getattr(self, stage)
        resources: dict[str, int | str] = {
            "cpus_per_task": request.cores,
            "mem_mb": math.ceil(1024 * request.gigabytes),
            "runtime": request.minutes,
            "slurm_account": self.account,
            "slurm_partition": request.partition or self.partition,
            "constraint": request.constraint,
            "slurm_extra": request.extra,
        }
        if isinstance(request, GpuRequest) and request.gpus and not gathers:
            # Use `gres`, which counts GPUs per node. The plugin's `gpu` counts them per job.
            parts = ("gpu", request.gpu_model, str(request.gpus))
            resources["gres"] = ":".join(filter(None, parts))
        resources = {name: value for name, value in resources.items() if value}
        if "gres" in resources:
            resources["tasks_per_gpu"] = 0  # or the plugin asks for one task per GPU
        if isinstance(request, TrainRequest):
            # If `mpi` is present, the plugin lets the rule call srun itself. Signals then reach the
            # launchers, and not a nested Snakemake. An empty value also allows a single node.
            resources |= {"nodes": request.nodes, "tasks": request.nodes, "mpi": ""}
        return resources


class ClusterParams(Settings):
    """Wraps `SlurmSettings`, so that its keys start with `slurm.` as they do in params.yaml."""

    slurm: SlurmSettings = SlurmSettings()
