"""Heads that only training uses, each with its loss as a sum.

Shapes: B sentences, U tokens, D the decoder's width. Sentences are padded with zeros, and a
decoder's states are (B, U + 1, D): one predicts each token, and one the end.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.losses.smoothing import sentence_loss, smoothed_loss
from stapes.nn.decoders.config import TransformerDecoderSettings, plain
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.padding import reversed_within
from stapes.nn.sentences import predicted_places, reversed_sentences


class Mirror(nn.Module):
    """A right-to-left decoder, and a map from the main decoder's states to its own."""

    def __init__(
        self, vocabulary: int, source_width: int, settings: TransformerDecoderSettings
    ) -> None:
        super().__init__()
        self.decoder = Decoder(vocabulary, source_width, plain(settings, settings.layers))
        self.map = nn.Linear(settings.width, settings.width)

    def losses(
        self,
        states: Tensor,
        targets: Tensor,
        encoded: tuple[Tensor, Tensor],
        added: Tensor | None,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        """Its cross-entropy, and the squared distance of the two states that predict each token."""
        backwards, source = reversed_sentences(targets), self.decoder.read(*encoded, None, added)
        own, _ = self.decoder.states(F.pad(backwards, (1, 0)), source, [])
        log_probs = self.decoder.output(own).log_softmax(2, dtype=torch.float32)
        gaps = self.map(states[:, :-1]) - reversed_within(own[:, :-1], targets.count_nonzero(1))
        distance = (gaps.float().square().mean(2) * (targets != 0)).sum()
        return sentence_loss(log_probs, backwards, smoothing), distance


class Reconstruction(nn.Module):
    """Tu et al. (2017): the decoder's states must hold enough to give the source back."""

    def __init__(self, vocabulary: int, settings: TransformerDecoderSettings) -> None:
        super().__init__()
        self.map = nn.Linear(settings.width, settings.width)
        self.decoder = Decoder(vocabulary, settings.width, plain(settings, settings.layers))

    def loss(self, states: Tensor, targets: Tensor, sources: Tensor, smoothing: float) -> Tensor:
        log_probs = self.decoder(sources, self.map(states), targets.count_nonzero(1) + 1)
        return sentence_loss(log_probs, sources, smoothing)


class LanguageId(nn.Module):
    def __init__(self, width: int, bottleneck: int, languages: int) -> None:
        super().__init__()
        sizes = width, 2 * width, 2 * width, 2 * width, bottleneck, 2 * width, languages
        layers = [part for two in pairwise(sizes) for part in (nn.Linear(*two), nn.ReLU())]
        self.network = nn.Sequential(*layers[:-1])

    def loss(
        self, read: list[Tensor], targets: Tensor, languages: Tensor, smoothing: float
    ) -> Tensor:
        """`read` has the output (B, U + 1, D) of each layer's attention to the source."""
        log_probs = self.network(torch.stack(read)).log_softmax(3, dtype=torch.float32)
        labels = languages[:, None].expand(log_probs.shape[:3])
        return smoothed_loss(log_probs, labels, predicted_places(targets), smoothing)
