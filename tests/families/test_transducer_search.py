import itertools

import pytest
import torch
from reference_losses import enumerate_loss
from torch.nn import functional as F

from helpers import random_transducer
from stapes.families.transducer.beam import BeamSearch
from stapes.families.transducer.greedy import GreedySearch


def batch(lengths, seed=0):
    torch.manual_seed(seed)
    return torch.randn(len(lengths), max(lengths), 12) * 3, torch.tensor(lengths)


def each_alone(search, features, lengths):
    return [search(features[row, None, :n], n[None])[0] for row, n in enumerate(lengths)]


def frame_loop(model, features, length, max_symbols):
    tokens, context = [], model.predictor.context
    for frame in model.to_joiner(model(features[None, :length], length[None])[0][0]):
        for _ in range(max_symbols):
            latest = torch.tensor(([0] * context + tokens)[-context:])
            if not (token := int(model.join(frame, model.predictor(latest)).argmax())):
                break
            tokens.append(token)
    return tokens


@pytest.mark.parametrize(("context", "max_symbols"), [(1, 1), (2, 1), (2, 3), (3, 2)])
@pytest.mark.parametrize("seed", [0, 1])
def test_greedy_search_equals_a_frame_loop(context, max_symbols, seed):
    model = random_transducer(context=context, seed=seed)
    features, lengths = batch([200, 1, 37, 120, 16], seed)
    expected = [frame_loop(model, *one, max_symbols) for one in zip(features, lengths, strict=True)]
    assert GreedySearch(model, max_symbols)(features, lengths) == expected
    assert (
        0 < sum(map(len, expected)) < ((lengths + 3) // 4).sum() * max_symbols
    )  # a mixture of blanks and tokens


@pytest.mark.parametrize(
    ("make", "cap"),
    [(GreedySearch, 1), (lambda m: GreedySearch(m, 5), 5), (lambda m: BeamSearch(m, 4, 0.5), 1)],
)
def test_a_joiner_that_never_prefers_blank_gives_bounded_output(make, cap):
    model = random_transducer()
    model.output.bias[0] = -100
    features, lengths = batch([40, 8, 21])
    found = make(model)(features, lengths)
    assert [len(tokens) for tokens in found] == [10 * cap, 2 * cap, 6 * cap]
    assert found == each_alone(make(model), features, lengths)


def every_hypothesis(model, hidden):
    """The transducer's and the CTC head's log-probability of each possible transcript."""
    frames, vocabulary = len(hidden), model.output.out_features
    scores = {}
    for count in range(frames + 1):
        for tokens in itertools.product(range(1, vocabulary), repeat=count):
            labels = torch.tensor(tokens, dtype=torch.long)
            logits = model.join(
                model.to_joiner(hidden)[:, None], model.predictor.along(labels[None])
            )
            transducer = enumerate_loss(logits.log_softmax(-1), labels, monotonic=True)
            lengths = torch.tensor(frames), torch.tensor(count)
            ctc = F.ctc_loss(model.ctc(hidden).log_softmax(-1), labels, *lengths, reduction="sum")
            scores[tokens] = -float(transducer), -float(ctc)
    return scores


def test_a_wide_beam_gives_every_transcript_its_total_probability():
    model = random_transducer(vocabulary=3)
    hidden, lengths = model(*batch([20, 9]))
    tokens, scores = BeamSearch(model, beam=64).search(hidden, lengths)
    for row, frames in enumerate(lengths):
        alive = scores[row].isfinite()
        spelt = [tuple(filter(None, path)) for path in tokens[row, alive].tolist()]
        expected = {
            key: pair[0] for key, pair in every_hypothesis(model, hidden[row, :frames]).items()
        }
        assert len(spelt) == len(expected)
        assert dict(zip(spelt, scores[row, alive].tolist(), strict=True)) == pytest.approx(
            expected, abs=1e-4
        )


def test_the_ctc_weight_picks_the_best_joint_score():
    winners = set()
    for weight in (0, 0.4, 1):
        model = random_transducer(vocabulary=3)
        model.ctc.weight *= 8
        features, lengths = batch([20])
        scores = every_hypothesis(model, model(features, lengths)[0][0])
        joint = {
            k: (1 - weight) * own + weight * max(ctc, -1e4) for k, (own, ctc) in scores.items()
        }
        winners.add(best := max(joint, key=joint.get))
        assert BeamSearch(model, 64, weight)(features, lengths) == [list(best)]
    assert len(winners) > 1


def test_beam_search_does_not_depend_on_the_batch_and_a_beam_of_one_is_greedy():
    model = random_transducer()
    features, lengths = batch([160, 3, 77, 120])
    search = BeamSearch(model, 4, 0.3)
    assert search(features, lengths) == each_alone(search, features, lengths)
    assert BeamSearch(model, 1)(features, lengths) == GreedySearch(model)(features, lengths)
