"""Batched greedy search that loops over labels (Bataev et al., 2024), not over frames."""

import torch
from torch import Tensor, nn

from stapes.families.transducer.model import Transducer

WINDOW = 4  # frames tried at once; most are blanks, and a blank leaves the predictor as it was


class GreedySearch(nn.Module):
    def __init__(self, model: Transducer, max_symbols: int = 1) -> None:
        super().__init__()
        self.model = model
        self.max_symbols = max_symbols
        self.window = WINDOW

    def forward(self, features: Tensor, lengths: Tensor) -> list[list[int]]:
        hidden, lengths = self.model(features, lengths)
        return self.search(hidden, lengths)

    def search(self, hidden: Tensor, lengths: Tensor) -> list[list[int]]:
        """Each utterance keeps its own frame, and moves to its next label or past the window."""
        encoded = self.model.to_joiner(hidden).flatten(0, 1)
        batch, device = hidden.size(0), hidden.device
        ahead = torch.arange(self.window, device=device)

        # These describe the unfinished utterances only. `frame` and `end` index `encoded`.
        active = torch.arange(batch, device=device)
        frame = active * hidden.size(1)
        end = frame + lengths.to(device)
        latest = active.new_zeros(batch, self.model.predictor.context)
        emitted_here = torch.zeros_like(active)
        steps: list[Tensor] = []  # (2, unfinished) utterances and their tokens, 0 for none

        while active.numel() > 0:
            frames = frame[:, None] + ahead
            window = encoded.index_select(0, frames.clamp_max(encoded.size(0) - 1).flatten())
            predicted = self.model.predictor(latest)[:, None]
            logits = self.model.join(window.view(-1, self.window, window.size(1)), predicted)
            best = logits.argmax(2).masked_fill_(frames >= end[:, None], 0)
            found, blanks = (best != 0).max(1)  # ties go to the first
            token = best.gather(1, blanks[:, None])
            steps.append(torch.stack([active, token[:, 0]]))

            latest = torch.where(found[:, None], torch.cat([latest[:, 1:], token], 1), latest)
            emitted_here = (emitted_here * (blanks == 0) + 1) * found % self.max_symbols
            frame = frame + torch.where(found, blanks + (emitted_here == 0), self.window)
            unfinished = (frame < end).nonzero()[:, 0]
            if unfinished.numel() < active.numel():
                active, frame, end = active[unfinished], frame[unfinished], end[unfinished]
                latest, emitted_here = latest[unfinished], emitted_here[unfinished]

        history = torch.cat(steps, 1)
        emissions: list[list[int]] = history[:, history[1] != 0].T.tolist()
        empty: list[int] = []  # TorchScript needs to be told the type
        transcripts = [empty.copy() for _ in range(batch)]
        for emission in emissions:
            transcripts[emission[0]].append(emission[1])
        return transcripts
