"""Searching 32 encoded utterances with a trained model."""

from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks.measuring import Row, race, time_row
from benchmarks.trained import encoded_speech, loss_shape
from stapes.families.transducer.config import SymbolCaps
from stapes.families.transducer.model import Transducer
from stapes.families.transducer.search import BeamSearch, GreedySearch
from stapes.search.fusion import FusionScorer


def frame_loop(model: Transducer, hidden: Tensor) -> list[int]:
    """The usual greedy search, which runs the predictor only after a label."""
    tokens = [model.blank_id] * model.predictor.context
    predicted = model.predictor(torch.tensor(tokens))
    for frame in model.to_joiner(hidden):
        if (token := int(model.join(frame, predicted).argmax())) != model.blank_id:
            tokens.append(token)
            predicted = model.predictor(torch.tensor(tokens[-model.predictor.context :]))
    return tokens[model.predictor.context :]


def rows() -> Iterator[Row]:
    frames, counts = loss_shape(32)
    model, hidden, _ = encoded_speech(frames, counts)
    beam = BeamSearch(model, 4, FusionScorer.neutral(model.output.out_features))
    greedy = GreedySearch(model, SymbolCaps())
    alone = [(hidden[row, None, :length], length[None]) for row, length in enumerate(frames)]
    entrants = {
        "loop": lambda: [frame_loop(model, one[0]) for one, _ in alone],
        "greedy": lambda: [best.tokens for [best] in greedy(hidden, frames)],
        "beam alone": lambda: [beam.search(*one) for one in alone],
        "beam": lambda: beam.search(hidden, frames),
    }
    with torch.inference_mode():
        assert entrants["loop"]() == entrants["greedy"]()
        seconds = race(entrants, rounds=3)
    peer = "a frame loop per utterance"
    yield time_row("Greedy search, batch 32, same text", peer, seconds["loop"], seconds["greedy"])
    peer = "itself, per utterance"
    yield time_row("Beam search of 4, batch 32", peer, seconds["beam alone"], seconds["beam"])
