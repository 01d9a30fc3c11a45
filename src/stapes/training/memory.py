"""Refusing a run that cannot fit in memory, before it begins.

When a machine's memory runs out, the kernel kills a process without a word. So this counts what a
run is sure to hold. It leaves out the activations and the data, and so refuses no run that fits.
"""

import os
from collections.abc import Iterable, Iterator

import torch
from torch import nn

from stapes.errors import StapesError
from stapes.io.memory import Memory, gigabytes, host_memory
from stapes.pretrained.encoder import pretrained_encoder_in
from stapes.training.config import TrainSettings
from stapes.training.distributed.world import World
from stapes.training.modules import parameters_in

SPARE_SHARE = 0.05  # of a GPU's memory


def check_memory(model: nn.Module, name: str, settings: TrainSettings, world: World) -> None:
    """Raise StapesError if this rank's GPU or node is too small to train a model.

    Args:
        model: The model as it is built. Its weights need not be loaded, and are not read.
        name: The published model that it starts from.
        settings: The `train` section of the recipe.
        world: The training processes.
    """
    weights, trained = _size(model.parameters()), _size(_surely_trained(model, settings))
    on_device = weights + trained * _copies_on_device(settings, world)
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    may_shard = world.device.type == "cuda" and world.size > 1 and settings.sharding != "full"

    def require(memory: Memory, needed: float, sharers: int) -> None:
        """Require `needed` bytes for each of the processes that share this memory."""
        if needed * sharers <= memory.size:
            return
        remedies: list[str] = []
        if weights < memory.size:  # or only another model can help
            remedies += _ways_to_train_less(model) if needed > weights else []
            remedies += ["lower train.processes"] if sharers > 1 else []
            remedies += ["set train.sharding=full"] if may_shard and needed > weights else []
        remedies.append("start from a smaller model")
        in_processes = f" in {sharers} processes" if sharers > 1 else ""
        raise StapesError(
            f"{name}: training it{in_processes} needs at least {gigabytes(needed * sharers)} of "
            f"memory, and {memory.owner} has {gigabytes(memory.size)}. To make it fit, "
            f"{'; '.join(remedies)}; or {memory.for_more}."
        )

    if world.device.type == "cuda":
        gpu = torch.cuda.get_device_properties(world.device)
        memory = Memory(gpu.total_memory, f"the GPU ({gpu.name})", "use a GPU with more memory")
        require(memory, on_device, 1)
        require(host_memory(), weights, processes)  # they are read on the CPU
    else:  # the trainer keeps a copy of what trains, to start again if every checkpoint is lost
        require(host_memory(), on_device + trained, processes)


def _size(parameters: Iterable[nn.Parameter]) -> int:
    return sum(parameter.nbytes for parameter in parameters)


def _surely_trained(model: nn.Module, settings: TrainSettings) -> set[nn.Parameter]:
    if settings.lora.rank:  # adapters and new heads are small, and not yet known
        return set()
    # Only a fraction of the run is sure to end before the run does.
    may_not_thaw = [
        pattern
        for pattern, span in settings.freeze_for.items()
        if isinstance(span, str) or span >= 1
    ]
    frozen = parameters_in(model, settings.freeze, "train.freeze")
    frozen |= parameters_in(model, may_not_thaw, "train.freeze_for")
    return {parameter for parameter in model.parameters() if parameter.requires_grad} - frozen


def _copies_on_device(settings: TrainSettings, world: World) -> float:
    """How many tensors of its own size a weight that trains has beside it, during a step."""
    gradient, moving_average, ddp_bucket = 1, settings.ema > 0, world.size > 1
    if settings.sharding == "full":
        return (gradient + moving_average) / world.size + _moments(settings, world)
    return gradient + _moments(settings, world) + moving_average + ddp_bucket


def _moments(settings: TrainSettings, world: World) -> float:
    """How many of those are the optimizer's, on each rank."""
    optimizer = settings.optimizer
    moments = {"sgd": int(optimizer.momentum > 0), "novograd": 1, "muon": 1}.get(optimizer.name, 2)
    if settings.sgd.from_epoch == 1:
        return 0
    return moments if settings.sharding == "none" else moments / world.size


def reserve_for_training(new_weights: int, settings: TrainSettings, world: World) -> torch.Tensor:
    """A tensor that takes the room on a GPU which steps will need and a dry run does not.

    That is some to spare for fragmentation, and the moments of `new_weights` values that the
    optimizers have not yet stepped.
    """
    size = 0.0
    if world.device.type == "cuda":
        size = SPARE_SHARE * torch.cuda.get_device_properties(world.device).total_memory
        size += torch.float32.itemsize * new_weights * _moments(settings, world)
    try:
        return torch.empty(int(size), dtype=torch.uint8, device=world.device)
    except torch.OutOfMemoryError:
        raise StapesError(
            "the optimizer's state would not fit on the GPU. Set train.sharding, train fewer "
            "weights, or use a smaller model."
        ) from None


def _ways_to_train_less(model: nn.Module) -> Iterator[str]:
    if (encoder := pretrained_encoder_in(model)) is None:
        return
    if (layers := len(encoder.layers) - encoder.frozen_layers) > 1:
        yield f"set model.encoder.trained_layers below {layers}"
    yield "use LoRA, with train.lora.rank=8"
