"""Capturing the outputs of a model's inner modules with forward hooks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn


@contextmanager
def recorded(
    modules: Iterable[nn.Module], change: Callable[[Tensor], Tensor] = lambda output: output
) -> Iterator[list[Tensor]]:
    """Yield a list that collects `change(output)` for each call of the modules, in order."""
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for module in modules:
            hook = module.register_forward_hook(
                lambda _, __, output: outputs.append(change(output))
            )
            hooks.enter_context(hook)
        yield outputs
