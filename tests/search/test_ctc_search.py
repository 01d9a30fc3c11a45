import itertools
import math
from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from random_models import NO_FUSION, best_tokens
from torch import nn

from stapes.search.ctc import CtcGreedy, CtcPrefixBeam, StreamingCtcSearch
from stapes.search.ctc_prefix import CtcPrefixScorer
from stapes.search.fusion import FusionScorer
from stapes.search.hotwords import Hotwords

sizes = st.lists(st.integers(1, 5), min_size=1, max_size=3)
phrases = st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=4).map(tuple), max_size=5)


def frames_of(lengths, vocabulary=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(len(lengths), max(lengths), vocabulary, generator=generator) * 2
    return logits.log_softmax(2), torch.tensor(lengths)


def collapse(path):
    return tuple(token for token, _ in itertools.groupby(path) if token)


def every_transcript(log_probs):
    """Each one's probability, by listing every path."""
    totals, rows = defaultdict(float), log_probs.tolist()
    for path in itertools.product(range(len(rows[0])), repeat=len(rows)):
        totals[collapse(path)] += math.exp(sum(row[t] for row, t in zip(rows, path, strict=True)))
    return totals


def tokens_in_phrases(tokens, phrases):
    starts = itertools.product(set(phrases), range(len(tokens)))
    return sum(len(p) for p, at in starts if tuple(tokens[at : at + len(p)]) == p)


def textbook_search(log_probs, beam):
    kept = {(): (1.0, 0.0)}  # ending in a blank, and in a token
    for frame in log_probs.exp().tolist():
        grown = defaultdict(lambda: [0.0, 0.0])
        for prefix, (blank, other) in kept.items():
            grown[prefix][0] += (blank + other) * frame[0]
            for token, p in list(enumerate(frame))[1:]:
                repeats = prefix[-1:] == (token,)
                grown[prefix][1] += other * p * repeats
                grown[*prefix, token][1] += (blank + other * (not repeats)) * p
        kept = dict(sorted(grown.items(), key=lambda item: -sum(item[1]))[:beam])
    return {prefix: math.log(sum(two)) for prefix, two in kept.items() if sum(two)}


@given(sizes, phrases, st.integers(0, 9))
def test_a_wide_beam_equals_the_enumeration(lengths, phrases, seed):
    log_probs, lengths = frames_of(lengths, 4, seed)
    search = CtcPrefixBeam(nn.Identity(), 256, FusionScorer(Hotwords(phrases, 4, 0.7)))
    for row, found in enumerate(search(log_probs, lengths)):
        expected = {
            tokens: math.log(p) + 0.7 * tokens_in_phrases(tokens, phrases)
            for tokens, p in every_transcript(log_probs[row, : lengths[row]]).items()
        }
        assert len(found) == len(expected)
        assert {tuple(t): score for t, score in found} == pytest.approx(expected, abs=1e-4)
        assert found[0].score == pytest.approx(max(expected.values()), abs=1e-4)


@pytest.mark.parametrize("beam", [1, 3, 10])
def test_a_narrow_beam_keeps_what_the_textbook_search_does(beam):
    log_probs, lengths = frames_of([30, 1, 17], vocabulary=5)
    for row, found in enumerate(CtcPrefixBeam(nn.Identity(), beam, NO_FUSION)(log_probs, lengths)):
        expected = textbook_search(log_probs[row, : lengths[row]], beam)
        assert {tuple(t): score for t, score in found} == pytest.approx(expected, abs=1e-3)


def test_greedy_search_collapses_the_best_path_whole_or_in_pieces():
    log_probs, lengths = frames_of([30, 1, 17])
    expected = [
        list(collapse(x[:n].argmax(1).tolist())) for x, n in zip(log_probs, lengths, strict=True)
    ]
    assert best_tokens(CtcGreedy(nn.Identity()), log_probs, lengths) == expected
    follower = StreamingCtcSearch(nn.Identity())
    followed = [tokens for piece in log_probs[0].split(2) for tokens in follower(piece)]
    assert list(itertools.chain(*followed)) == expected[0]


@given(sizes, st.lists(st.integers(1, 2), max_size=4))
def test_prefix_scores_equal_the_enumeration(lengths, prefix):
    log_probs, lengths = frames_of(lengths)
    scorer, first = CtcPrefixScorer(log_probs, lengths, 1, 0, 0), torch.zeros_like(lengths)[:, None]
    for token in prefix:
        scorer.advance(first, first + token)
    for row, found in enumerate(scorer.scores()[:, 0].exp().tolist()):
        every = every_transcript(log_probs[row, : lengths[row]])
        longer = [
            sum(p for tokens, p in every.items() if tokens[: len(prefix) + 1] == (*prefix, token))
            for token in (1, 2)
        ]
        assert found == pytest.approx([every[tuple(prefix)], *longer], rel=1e-4)


def test_prefix_scores_stay_accurate_over_a_long_and_confident_utterance():
    log_probs, lengths = frames_of([2000], vocabulary=30)
    log_probs = (log_probs * 10).log_softmax(2)
    tokens = torch.tensor([collapse(log_probs[0].argmax(1).tolist())[::3]])  # so, very unlikely
    scorer = CtcPrefixScorer(log_probs, lengths, 1, 0, 0)
    for token in tokens.split(1, 1):
        scorer.advance(0 * token, token)
    loss = nn.functional.ctc_loss(
        log_probs[0].double(), tokens[0], (2000,), (tokens.size(1),), reduction="sum"
    )
    assert scorer.scores()[0, 0, 0].item() == pytest.approx(-loss.item(), rel=1e-6)


@given(phrases, st.lists(st.integers(0, 3), max_size=20))
def test_what_hotwords_lend_on_the_way_is_given_back(phrases, steps):
    hotwords, state, total = Hotwords(phrases, 4, 2), torch.tensor(0), 0
    for token in torch.tensor(steps, dtype=torch.long):
        total, state = total + hotwords(state, 0)[token], hotwords.advance(state, token, 0)
    assert total - hotwords.partial_bonus(state) == 2 * tokens_in_phrases(
        list(filter(None, steps)), phrases
    )


def test_a_hotword_survives_a_narrow_beam_and_half_of_one_gains_nothing():
    likely = torch.tensor([[0, 6, 0, 4, 0], [0, 0, 6, 0, 4], [0, 6, 0, 4, 0.0]])[None]

    def best(*phrases):
        search = CtcPrefixBeam(nn.Identity(), 4, FusionScorer(Hotwords(phrases, 5, 3)))
        return best_tokens(search, likely, torch.tensor([3]))[0]

    assert best() == [1, 2, 1]
    assert best([3, 4, 3]) == [3, 4, 3]
    assert best([1, 2, 3, 4]) == [1, 2, 1]
