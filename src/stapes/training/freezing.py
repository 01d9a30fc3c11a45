"""Freezing parts of a model, for the whole run or for its first steps."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import nn

from stapes.training.modules import parameters_in


class Freezer:
    """Puts a model in training mode, apart from the modules that are frozen at that step.

    A frozen module gets no gradients, uses no dropout, and keeps its running statistics. Creating a
    `Freezer` freezes only the modules of `always`, so that the optimizer is built for all others.

    Args:
        model: The model.
        always: The patterns of `train.freeze`.
        at_first: For each pattern of `train.freeze_for`, the number of steps that it is frozen for.

    Attributes:
        fixed_statistics: Further modules that stay in evaluation mode, without their submodules.

    Raises:
        StapesError: If a pattern matches nothing.
    """

    def __init__(
        self, model: nn.Module, always: Sequence[str], at_first: Mapping[str, int]
    ) -> None:
        self.model, self.always, self.at_first = model, always, at_first
        self.fixed_statistics: Sequence[nn.Module] = ()
        for parameter in parameters_in(model, always, "train.freeze"):
            parameter.requires_grad_(False)
        self._waiting: list[nn.Parameter] = []  # frozen now, and trained later
        self._dropouts = {rnn: rnn.dropout for rnn in _rnns(model)}
        self._patterns: list[str] = []

    def enter_training(self, step: int | None = None) -> None:
        """Set every module's mode for the step after `step` steps. None thaws all that will."""
        self._patterns = self._frozen_at(step)
        for parameter in self._waiting:
            parameter.requires_grad_(True)
        parameters = parameters_in(self.model, self._patterns, "train.freeze_for")
        self._waiting = [parameter for parameter in parameters if parameter.requires_grad]
        for parameter in self._waiting:
            parameter.requires_grad_(False)

        for rnn, dropout in self._dropouts.items():
            rnn.dropout = dropout
        self.model.train()
        for module in self.fixed_statistics:
            module.training = False
        for name, module in self.model.named_modules():
            if any(fnmatchcase(name, pattern) for pattern in (*self.always, *self._patterns)):
                for submodule in module.modules():
                    submodule.training = False
                # cuDNN cannot backpropagate through an RNN in evaluation mode. So a frozen RNN
                # stays in training mode, with its dropout set to zero.
                for rnn in _rnns(module):
                    rnn.training, rnn.dropout = True, 0.0

    def move_to(self, step: int) -> None:
        """Like `enter_training`, for a model that is in training mode: it acts only on a change."""
        if self._frozen_at(step) != self._patterns:
            self.enter_training(step)

    def _frozen_at(self, step: int | None) -> list[str]:
        if step is None:
            return []
        return [pattern for pattern, steps in self.at_first.items() if step < steps]


def _rnns(module: nn.Module) -> Iterable[nn.RNNBase]:
    return (part for part in module.modules() if isinstance(part, nn.RNNBase))
