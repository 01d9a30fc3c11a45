"""python -m benchmarks.latents DATA SPLIT BUNDLE...

How often a fresh classifier finds the speaker in an autoencoder's latent. It is fitted to four
fifths of the split's utterances and tried on the rest, five times over.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from stapes.bundle import Bundle
from stapes.corpus.manifest import read_split
from stapes.recognition.inputs import input_of
from stapes.scoring.bootstrap import bootstrap_interval

FOLDS, STEPS = 5, 600


def fitted(frames: Tensor, speakers: Tensor, classes: int) -> nn.Module:
    """Twice as wide as the adversary, and on standardised frames, so that scale hides nothing."""
    torch.manual_seed(0)
    width = frames.size(1)
    classifier = nn.Sequential(
        nn.BatchNorm1d(width),
        nn.Linear(width, 256),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(256, classes),
    )
    optimizer = torch.optim.AdamW(classifier.parameters(), 3e-3)
    for _ in range(STEPS):
        rows = torch.randint(len(frames), [256])
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(frames[rows]), speakers[rows]).backward()
        optimizer.step()
    return classifier.eval().requires_grad_(False)


def main(data: str, split: str, *bundles: str) -> None:
    utterances = sorted(read_split(Path(data), split), key=lambda u: u.speaker)
    names, speakers = np.unique([u.speaker for u in utterances], return_inverse=True)
    print(f"{len(utterances)} utterances of {len(names)} speakers")
    for folder in bundles:
        converter = Bundle.load(folder).for_inference().requires_grad_(False)
        latents = [converter.latent(input_of(u, converter.sample_rate)) for u in utterances]
        labels = [torch.full([len(own)], speakers[at]) for at, own in enumerate(latents)]
        by_frame, whole = [], []
        for fold in range(FOLDS):
            rest = [at for at in range(len(latents)) if at % FOLDS != fold]
            known = (torch.cat([own[at] for at in rest]) for own in (latents, labels))
            classifier = fitted(*known, len(names))
            for at in range(fold, len(latents), FOLDS):
                log_probs = classifier(latents[at]).log_softmax(1)
                by_frame.append((int((log_probs.argmax(1) == labels[at]).sum()), len(log_probs)))
                whole.append((int(log_probs.sum(0).argmax() == speakers[at]), 1))
        for unit, rows in (("frames", by_frame), ("utterances", whole)):
            right, counts = zip(*rows, strict=True)
            share, (low, high) = 100 * sum(right) / sum(counts), bootstrap_interval(right, counts)
            print(f"{folder}: {share:.1f}% ({low:.1f} to {high:.1f}) of {unit}")


if __name__ == "__main__":
    main(*sys.argv[1:])
