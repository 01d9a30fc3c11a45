"""Looking at what happens inside a model, without its code knowing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn


@contextmanager
def recorded(
    modules: Iterable[nn.Module], change: Callable[[Tensor], Tensor] = lambda output: output
) -> Iterator[list[Tensor]]:
    """A list that gathers the modules' outputs, in the order of their calls."""
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for module in modules:
            hook = module.register_forward_hook(lambda _, __, own: outputs.append(change(own)))
            hooks.enter_context(hook)
        yield outputs
