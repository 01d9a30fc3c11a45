import itertools

import pytest
import torch
from random_models import NO_FUSION, best_tokens, encoded, random_transducer
from reference_losses import enumerate_loss
from torch.nn import functional as F

from stapes.families.transducer.config import SymbolCaps
from stapes.families.transducer.search import BeamSearch, GreedySearch, StreamingGreedySearch
from stapes.search.fusion import FusionScorer
from stapes.search.hotwords import Hotwords

PREDICTORS = [
    {"type": "stateless", "context": 1},
    {"type": "stateless", "context": 3},
    {"type": "lstm", "width": 8, "layers": 2},
]


def greedy(model, **caps):
    return GreedySearch(model, SymbolCaps(**caps))


def each_alone(search, hidden, lengths):
    return [best_tokens(search, hidden[r, None, :n], n[None])[0] for r, n in enumerate(lengths)]


def frame_loop(model, hidden, max_symbols):
    """It predicts from all the tokens so far, as training does."""
    tokens = []
    for frame in model.to_joiner(hidden):
        for _ in range(max_symbols):
            predicted = model.predictor.along(torch.tensor([tokens], dtype=torch.long))[0, -1]
            if not (token := int(model.join(frame, predicted).argmax())):
                break
            tokens.append(token)
    return tokens


@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("max_symbols", [1, 3])
def test_greedy_search_equals_a_frame_loop(predictor, max_symbols):
    model = random_transducer(predictor=predictor)
    hidden, lengths = encoded(model, [200, 1, 37, 120, 16])
    expected = [frame_loop(model, hidden[row, :n], max_symbols) for row, n in enumerate(lengths)]
    assert best_tokens(greedy(model, max_symbols=max_symbols), hidden, lengths) == expected
    assert 0 < sum(map(len, expected)) < lengths.sum() * max_symbols  # both blanks and tokens
    follower = StreamingGreedySearch(model, SymbolCaps(max_symbols=max_symbols))
    followed = [tokens for piece in hidden[0].split(7) for tokens in follower(piece)]
    assert list(itertools.chain(*followed)) == expected[0]


@pytest.mark.parametrize(
    ("make", "counts"),
    [
        (greedy, [10, 2, 6]),
        (lambda model: greedy(model, max_symbols=5), [50, 10, 30]),
        (lambda model: greedy(model, max_symbols=5, max_tokens=13), [13, 10, 13]),
        (lambda model: BeamSearch(model, 4, NO_FUSION, 0.5), [10, 2, 6]),
    ],
)
def test_a_joiner_that_never_prefers_blank_gives_bounded_output(make, counts):
    model = random_transducer()
    model.output.bias[0] = -100
    batch = encoded(model, [40, 8, 21])
    found = best_tokens(make(model), *batch)
    assert list(map(len, found)) == counts
    assert found == each_alone(make(model), *batch)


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


@pytest.mark.parametrize("predictor", PREDICTORS[1:])
def test_a_wide_beam_gives_every_transcript_its_total_probability(predictor):
    model = random_transducer(vocabulary=3, predictor=predictor)
    hidden, lengths = encoded(model, [20, 9])
    for row, found in enumerate(BeamSearch(model, 64, NO_FUSION)(hidden, lengths)):
        every = every_hypothesis(model, hidden[row, : lengths[row]])
        assert len(found) == len(every)
        assert {tuple(tokens): score for tokens, score in found} == pytest.approx(
            {tokens: own for tokens, (own, _) in every.items()}, abs=1e-4
        )


def test_the_ctc_weight_picks_the_best_joint_score():
    winners = set()
    for weight in (0, 0.4, 1):
        model = random_transducer(vocabulary=3)
        model.ctc.weight *= 8
        hidden, lengths = encoded(model, [20])
        scores = every_hypothesis(model, hidden[0])
        joint = {
            k: (1 - weight) * own + weight * max(ctc, -1e4) for k, (own, ctc) in scores.items()
        }
        winners.add(best := max(joint, key=joint.get))
        search = BeamSearch(model, 64, NO_FUSION, weight)
        assert best_tokens(search, hidden, lengths) == [list(best)]
    assert len(winners) > 1


def test_a_hotword_survives_a_narrow_beam():
    model, phrase = random_transducer(), [5, 2, 4, 3]
    hidden, lengths = encoded(model, [20])
    plain = BeamSearch(model, 8, NO_FUSION)(hidden, lengths)[0]
    assert not any(bytes(phrase) in bytes(tokens) for tokens, _ in plain)
    [found] = best_tokens(
        BeamSearch(model, 2, FusionScorer(Hotwords([phrase], 6, 10))), hidden, lengths
    )
    assert bytes(phrase) in bytes(found)


@pytest.mark.parametrize("predictor", PREDICTORS[1:])
def test_beam_search_does_not_depend_on_the_batch_and_a_beam_of_one_is_greedy(predictor):
    model = random_transducer(predictor=predictor)
    batch = encoded(model, [160, 3, 77, 120])
    search = BeamSearch(model, 4, FusionScorer(Hotwords([[2, 3]], 6, 1)), 0.3)
    assert best_tokens(search, *batch) == each_alone(search, *batch)
    narrow = BeamSearch(model, 1, NO_FUSION)
    assert best_tokens(narrow, *batch) == best_tokens(greedy(model), *batch)


def test_a_blank_penalty_acts_in_every_search_as_a_lower_bias_would():
    model, lowered = random_transducer(), random_transducer()
    lowered.output.bias.data[0] -= 1.5
    hidden, lengths = encoded(model, [120, 37])
    for search in (
        lambda model, penalty: GreedySearch(model, SymbolCaps(), penalty),
        lambda model, penalty: BeamSearch(model, 4, NO_FUSION, 0, penalty),
    ):
        found = best_tokens(search(model, 1.5), hidden, lengths)
        assert found == best_tokens(search(lowered, 0), hidden, lengths)
        assert found != best_tokens(search(model, 0), hidden, lengths)
    streamed = StreamingGreedySearch(model, SymbolCaps(), 1.5)(hidden[0])
    assert streamed == StreamingGreedySearch(lowered, SymbolCaps())(hidden[0])
