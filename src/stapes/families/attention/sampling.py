"""Scheduled sampling (Bengio et al., 2015)."""

import torch
from torch import Tensor

from stapes.nn.decoders.decoder import Decoder, Source


def with_own_guesses(
    decoder: Decoder, inputs: Tensor, source: Source, chance: float
) -> tuple[Tensor, list[Tensor]]:
    """As `decoder.extend`, but each token may give way to the decoder's best guess for it."""
    replaced = (torch.rand(inputs.shape, device=inputs.device) < chance) & (inputs != 0)
    steps: list[Tensor] = []
    past: list[Tensor] = []
    for token, guessed in zip(inputs.split(1, 1), replaced.split(1, 1), strict=True):
        if steps:  # the end is no guess, since the sentence goes on
            token = torch.where(guessed, steps[-1][:, :, 1:].argmax(2) + 1, token)
        log_probs, past = decoder.extend(token, source, past)
        steps.append(log_probs)
    return torch.cat(steps, 1), past
