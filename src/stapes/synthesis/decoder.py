"""Tacotron2's decoder (Shen et al., 2018): from an encoder's output to mel frames.

Shapes: B utterances, N encoder positions, S steps, T frames, which are S * frames_per_step.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.batch_norm import MaskedBatchNorm
from stapes.nn.dropout import Dropout
from stapes.nn.lstm import Lstm
from stapes.nn.padding import valid_frames
from stapes.synthesis.config import FrameDecoderSettings


class Memory(NamedTuple):
    """What stays the same from step to step."""

    values: Tensor  # (B, N, width)
    keys: Tensor  # (B, N, attention)
    padding: Tensor  # (B, N), added to the scores
    location: Tensor  # (attention, 2 * kernel): the filters and their projection, as one matrix


class Focus(NamedTuple):
    """The state of the attention."""

    hidden: Tensor
    cell: Tensor
    context: Tensor
    weights: Tensor  # (B, N)
    covered: Tensor  # their sum so far


class Decoded(NamedTuple):
    coarse: Tensor  # (B, T, bins), before the postnet
    frames: Tensor
    gates: Tensor  # (B, S) logits
    alignment: Tensor  # (B, S, N)


class NormedConvolution(nn.Module):
    """Of kernel 5, over (B, T, channels). Padding reaches no real frame."""

    def __init__(self, inputs: int, outputs: int, dropout: float, activation: nn.Module) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(inputs, outputs, 5, padding=2)
        self.norm, self.activation = MaskedBatchNorm(outputs), activation
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        hidden = self.convolution((hidden * valid[:, :, None]).mT).mT
        return self.dropout(self.activation(self.norm(hidden, valid)))


class Attention(nn.Module):
    """The attention cell, and additive attention that knows where it has been."""

    def __init__(self, source: int, settings: FrameDecoderSettings) -> None:
        super().__init__()
        self.width, self.reach, size = settings.width, settings.reach, settings.attention
        self.cell = nn.LSTMCell(settings.prenet + source, settings.width)
        self.query = nn.Linear(settings.width, size, bias=False)
        self.key = nn.Linear(source, size, bias=False)
        self.filters = nn.Linear(2 * (2 * self.reach + 1), settings.filters, bias=False)
        self.location = nn.Linear(settings.filters, size, bias=False)
        self.score = nn.Linear(size, 1, bias=False)
        for layer in (self.query, self.key, self.location, self.score):
            nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh"))

    def start(self, values: Tensor, valid: Tensor) -> tuple[Memory, Focus]:
        padding = torch.where(valid, 0.0, -1e4)
        memory = Memory(
            values, self.key(values), padding, self.location.weight @ self.filters.weight
        )
        state, nowhere = padding.new_zeros(values.size(0), self.width), torch.zeros_like(padding)
        return memory, Focus(state, state, torch.zeros_like(values[:, 0]), nowhere, nowhere)

    def forward(self, heard: Tensor, focus: Focus, memory: Memory) -> Focus:
        hidden, cell = self.cell(torch.cat([heard, focus.context], 1), (focus.hidden, focus.cell))
        history = F.pad(
            torch.stack([focus.weights, focus.covered], 2), (0, 0, self.reach, self.reach)
        )
        location = F.linear(history.unfold(1, 2 * self.reach + 1, 1).flatten(2), memory.location)
        energies = torch.tanh(location + memory.keys + self.query(hidden)[:, None])
        weights = (self.score(energies)[:, :, 0] + memory.padding).softmax(1)
        context = torch.bmm(weights[:, None], memory.values)[:, 0]
        return Focus(hidden, cell, context, weights, focus.covered + weights)


class FrameDecoder(nn.Module):
    """Its frames are normalised, so zeros are the corpus's mean. They also start an utterance."""

    def __init__(self, source: int, bins: int, settings: FrameDecoderSettings) -> None:
        super().__init__()
        self.bins, self.stride, width = bins, settings.frames_per_step, settings.width
        self.prenet_width, self.prenet_dropout = settings.prenet, settings.prenet_dropout
        self.prenet = nn.ModuleList(
            nn.Linear(inputs, settings.prenet, bias=False) for inputs in (bins, settings.prenet)
        )
        self.attention, self.dropout = Attention(source, settings), Dropout(settings.dropout)
        self.cell = Lstm(width + source, width, 1, settings.dropout, 1)
        self.output = nn.Linear(width + source, bins * self.stride)
        self.gate = nn.Linear(width + source, 1)
        *inner, last = [bins, *[settings.postnet] * (settings.postnet_layers - 1)]
        dropout = settings.postnet_dropout
        self.postnet = nn.ModuleList(
            [
                *(NormedConvolution(size, settings.postnet, dropout, nn.Tanh()) for size in inner),
                closing := NormedConvolution(last, bins, dropout, nn.Identity()),
            ]
        )
        nn.init.zeros_(closing.norm.weight)  # so that it starts by changing nothing

    def follow(
        self, source: Tensor, valid: Tensor, truth: Tensor, lengths: Tensor, forced: list[bool]
    ) -> Decoded:
        """As many frames as `truth` (B, T, bins). A step that is not `forced` reads its own."""
        previous = F.pad(truth[:, self.stride - 1 :: self.stride], (0, 0, 1, 0))[:, : len(forced)]
        masks = self._masks(
            torch.rand(2, *previous.shape[:2], self.prenet_width, device=truth.device)
        )
        heard = self._hear(previous, masks).unbind(1)
        memory, focus = self.attention.start(source, valid)
        state = source.new_zeros(source.size(0), self.cell.state_size)
        # Only a step that reads its own frame waits for the decoder cell. Forced runs go at once.
        foci, outputs, done = list[Focus](), list[Tensor](), 0
        for step, is_forced in enumerate(forced):
            own = heard[step]
            if step and not is_forced:
                output, state = self._decode(foci[done:], state)
                outputs, done = [*outputs, output], step
                own = self._hear(
                    self.output(output[:, -1])[:, -self.bins :].detach(), masks[:, :, step]
                )
            foci.append(focus := self.attention(own, focus, memory))
        hidden = torch.cat([*outputs, self._decode(foci[done:], state)[0]], 1)
        coarse = self.output(hidden).reshape(source.size(0), -1, self.bins)[:, : truth.size(1)]
        alignment = torch.stack([focus.weights for focus in foci], 1)
        return Decoded(coarse, self._refine(coarse, lengths), self.gate(hidden)[:, :, 0], alignment)

    def generate(
        self, source: Tensor, most: int, threshold: float, seed: int
    ) -> tuple[Tensor, bool]:
        """Frames (T, bins) for (1, N, width), and whether the gate ended them before `most`."""
        generator = torch.Generator()
        generator.manual_seed(seed)
        valid = torch.ones_like(source[:, :, 0], dtype=torch.bool)
        memory, focus = self.attention.start(source, valid)
        state = source.new_zeros(1, self.cell.state_size)
        steps, stopped = [source.new_zeros(1, self.bins)], False
        while not stopped and (len(steps) - 1) * self.stride < max(most, 1):
            draws = torch.rand([2, 1, self.prenet_width], generator=generator).to(source.device)
            heard = self._hear(steps[-1][:, -self.bins :], self._masks(draws))
            focus = self.attention(heard, focus, memory)
            output, state = self._decode([focus], state)
            steps.append(self.output(output[:, 0]))
            stopped = bool(self.gate(output).sigmoid() > threshold)
        coarse = torch.cat(steps[1:]).reshape(1, -1, self.bins)
        return self._refine(coarse, torch.tensor([coarse.size(1)]))[0], stopped

    def _masks(self, draws: Tensor) -> Tensor:
        return (draws >= self.prenet_dropout) / (1 - self.prenet_dropout)

    def _hear(self, frames: Tensor, masks: Tensor) -> Tensor:
        for index, layer in enumerate(self.prenet):
            frames = layer(frames).relu() * masks[index]
        return frames

    def _decode(self, foci: list[Focus], state: Tensor) -> tuple[Tensor, Tensor]:
        """What the output layers read at these steps, and the decoder cell's state after them."""
        hidden = self.dropout(torch.stack([focus.hidden for focus in foci], 1))
        contexts = torch.stack([focus.context for focus in foci], 1)
        output, state = self.cell.resume(torch.cat([hidden, contexts], 2), state)
        return torch.cat([output, contexts], 2), state

    def _refine(self, coarse: Tensor, lengths: Tensor) -> Tensor:
        hidden, valid = coarse, valid_frames(lengths, coarse.size(1), coarse.device)
        for layer in self.postnet:
            hidden = layer(hidden, valid)
        return coarse + hidden

    def hidden_matrices(self) -> list[nn.Parameter]:
        parts = self.prenet, self.attention.cell, self.attention.query, self.cell, self.postnet
        return [weight for part in parts for weight in part.parameters() if weight.dim() > 1]
