"""python -m benchmarks.calibration

How often the paired test finds a difference between two simulated recognisers.
"""

import numpy as np

from stapes.scoring.paired import paired_test


def rejections(
    trials: int,
    utterances: int,
    seeds: int = 1,
    spread: float = 0,
    factor: float = 1,
    resamples: int = 400,
) -> float:
    """The share with p below 0.05, at a WER of about 8 and `factor` times that.

    Hard utterances are hard for both. Each seed scales a system's errors by about `spread`.
    """
    rng, found = np.random.default_rng([utterances, seeds]), 0
    for _ in range(trials):
        words, hardness = 1 + rng.poisson(5, utterances), rng.beta(0.6, 7, utterances)
        systems = []
        for own in (1, factor):
            chances = (own * hardness * rng.lognormal(0, spread, (seeds, 1))).clip(max=1)
            systems.append(
                [np.column_stack([errors, words]) for errors in rng.binomial(words, chances)]
            )
        found += paired_test(*systems, lambda sums: 100 * sums[0] / sums[1], resamples).p < 0.05
    return found / trials


if __name__ == "__main__":
    for case in (
        (20,),
        (130,),
        (1000,),
        (130, 3),
        (130, 3, 0.2),
        (130, 2, 0.2),
        (130, 1, 0.2),
        (1000, 1, 0, 0.8),
    ):
        print(case, f"{rejections(2000, *case):.1%}", flush=True)
