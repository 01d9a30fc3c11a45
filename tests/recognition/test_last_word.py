"""Speech that ends on a stream's last sample, in the middle of a chunk."""

import numpy as np
import pytest
import torch
from random_models import random_bundle
from torch.nn import functional as F

from stapes.audio.reading import read_audio, resample
from stapes.corpus.catalog import find_source
from stapes.text.vocabulary import SPECIALS, units_of

CHUNK = 16  # encoder frames: 10,240 samples
SMALL = "model.encoder.layers=1 model.encoder.width=32 model.encoder.channels=8"


@pytest.fixture(scope="module")
def speech():
    """Texts and their waveforms, which are the same until the last word begins."""
    entries = [entry for entry in find_source("embedded").read() if entry.split == "test"]
    opening = next(entry for entry in entries if entry.text == "lock the kitchen door")
    lead = np.zeros(3 * 10240 + 1600, np.float32)  # to a little past the end of a chunk
    samples = read_audio(opening.audio)[0]
    lead[: len(samples)] = samples
    spoken = {}
    for word in ("two", "radio", "nine"):
        samples = read_audio(next(e for e in entries if e.text.endswith(f" {word}")).audio)[0]
        end = np.flatnonzero(np.abs(samples) > 0.1 * np.abs(samples).max())[-1] + 1
        spoken[f"{opening.text} {word}"] = np.concatenate([lead, samples[end - 5600 : end]])
    return spoken


def trained_on(speech, settings):
    """A streaming model whose CTC head has learnt these by heart."""
    tokens = [*SPECIALS, *dict.fromkeys(units_of(" ".join(speech), "word"))]
    bundle = random_bundle("u2pp", f"{SMALL} {settings}", tokens)
    model = bundle.model.requires_grad_()
    features = bundle.recogniser().features_of(list(map(torch.from_numpy, speech.values())))
    targets = torch.tensor([[tokens.index(t) for t in units_of(text, "word")] for text in speech])
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(150):
        hidden, counts = model(*features, CHUNK, -1)
        log_probs = model.ctc(hidden).log_softmax(2).transpose(0, 1)
        F.ctc_loss(log_probs, targets, counts, torch.tensor([5] * len(speech))).backward()
        optimizer.step()
        optimizer.zero_grad()
    return bundle


@pytest.mark.slow
@pytest.mark.parametrize("front_end", ["wenet", "light"])
def test_closing_a_stream_gives_a_last_word_that_nothing_before_foretells(speech, front_end):
    bundle = trained_on(speech, f"model.encoder.front_end={front_end}")
    for rate in (16000, 44100):
        for text, waveform in speech.items():
            stream = bundle.stream(rate, pause_seconds=0, chunk=CHUNK, method="ctc_greedy")
            for piece in np.array_split(resample(waveform, 16000, rate), 17):
                stream.accept(piece)
            assert len(stream.text.split()) < len(text.split())
            assert stream.close() == text
