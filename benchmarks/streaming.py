"""python -m benchmarks.streaming MODEL DATA SPLIT [SETTING ...]: WER and speed of real streams.

Audio arrives 100 ms at a time: first with a stream for each utterance, and then with one for each
speaker, whose utterances follow each other with no silence added.
"""

import sys
import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import torch

from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import Utterance, read_split
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment


def measure(bundle: Bundle, groups: Sequence[Sequence[Utterance]], **settings: object) -> str:
    rate, errors, words, seconds = bundle.blueprint.recipe.features.sample_rate, 0, 0, 0.0
    for group in groups:
        waveform = torch.cat([input_of(utterance, rate) for utterance in group])
        started, stream = time.perf_counter(), bundle.stream(**settings)
        for piece in waveform.split(rate // 10):
            stream.accept(piece)
        alignment = Alignment.of(" ".join(u.text for u in group), stream.close())
        seconds += time.perf_counter() - started
        errors, words = errors + alignment.errors, words + alignment.words
    duration = sum(utterance.duration for group in groups for utterance in group)
    return (
        f"WER {100 * errors / words:.2f} in {len(groups)} streams of "
        f"{duration / len(groups):.0f} s, at {duration / seconds:.0f} times real time"
    )


if __name__ == "__main__":
    model, data, split, *rest = sys.argv[1:]
    changes = {change.key[-1]: change.value for change in parse_overrides(rest, "settings")}
    utterances = sorted(read_split(Path(data), split), key=lambda u: (u.speaker, u.id))
    speakers = [list(own) for _, own in groupby(utterances, lambda u: u.speaker)]
    for groups in ([[utterance] for utterance in utterances], speakers):
        print(measure(Bundle.load(model), groups, **changes))
