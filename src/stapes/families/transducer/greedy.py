"""Batched greedy search that loops over labels (Bataev et al., 2024), not over frames."""

import math

import torch
from torch import Tensor, nn

from stapes.families.transducer.config import SymbolCaps
from stapes.families.transducer.model import Transducer
from stapes.search.hypotheses import Hypothesis

WINDOW = 4  # frames tried at once; most are blanks, and a blank leaves the predictor as it was


class GreedySearch(nn.Module):
    def __init__(self, model: Transducer, caps: SymbolCaps) -> None:
        super().__init__()
        self.model, self.window = model, WINDOW
        self.max_symbols, self.max_tokens = caps.max_symbols, caps.max_tokens

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """Each utterance keeps its own frame, and moves to its next label or past the window."""
        encoded = self.model.to_joiner(hidden).flatten(0, 1)
        batch, device = hidden.size(0), hidden.device
        ahead = torch.arange(self.window, device=device)

        # These describe the unfinished utterances only. `frame` and `end` index `encoded`.
        active = torch.arange(batch, device=device)
        frame = active * hidden.size(1)
        end = frame + lengths.to(device)
        state = self.model.predictor.start(batch)
        emitted, emitted_here = torch.zeros_like(active), torch.zeros_like(active)
        steps: list[Tensor] = []  # (2, unfinished) utterances and their tokens, 0 for none

        while active.numel() > 0:
            frames = frame[:, None] + ahead
            window = encoded.index_select(0, frames.clamp_max(encoded.size(0) - 1).flatten())
            predicted = self.model.predictor(state)[:, None]
            logits = self.model.join(window.view(-1, self.window, window.size(1)), predicted)
            best = logits.argmax(2).masked_fill_(frames >= end[:, None], 0)
            found, blanks = (best != 0).max(1)  # ties go to the first
            token = best.gather(1, blanks[:, None])[:, 0]
            steps.append(torch.stack([active, token]))

            state = self.model.predictor.advance(state, token)
            emitted_here = (emitted_here * (blanks == 0) + 1) * found % self.max_symbols
            frame = frame + torch.where(found, blanks + (emitted_here == 0), self.window)
            if self.max_tokens > 0:
                emitted = emitted + found
                frame = torch.where(emitted < self.max_tokens, frame, end)
            unfinished = (frame < end).nonzero()[:, 0]
            if unfinished.numel() < active.numel():
                active, frame, end = active[unfinished], frame[unfinished], end[unfinished]
                state, emitted = state[unfinished], emitted[unfinished]
                emitted_here = emitted_here[unfinished]

        history = torch.cat(steps, 1)
        emissions: list[list[int]] = history[:, history[1] != 0].T.tolist()
        empty: list[int] = []  # TorchScript needs to be told the type
        transcripts = [empty.copy() for _ in range(batch)]
        for emission in emissions:
            transcripts[emission[0]].append(emission[1])
        return [[Hypothesis(tokens, float("nan"))] for tokens in transcripts]


class GreedyFollower:
    """The same search through a stream, where a frame comes at a time."""

    def __init__(self, model: Transducer, caps: SymbolCaps) -> None:
        self.model, self.max_symbols = model, caps.max_symbols
        self.state, self.left = model.predictor.start(1), caps.max_tokens or math.inf

    def __call__(self, hidden: Tensor) -> list[list[int]]:
        return [self._emit(frame) for frame in self.model.to_joiner(hidden)]

    def _emit(self, frame: Tensor) -> list[int]:
        predictor, tokens = self.model.predictor, list[int]()
        while len(tokens) < self.max_symbols and self.left > 0:
            if not (token := self.model.join(frame, predictor(self.state)).argmax(1)):
                break
            self.state, self.left = predictor.advance(self.state, token), self.left - 1
            tokens.append(int(token))
        return tokens
