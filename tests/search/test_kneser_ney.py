"""Estimating n-gram models, and holding large ones in KenLM."""

import gzip
import itertools
import math

import arpa
import pytest
import torch
from random_models import babble, random_bundle

from helpers import ROOT
from stapes.errors import StapesError
from stapes.nn.sentences import padded, prepend, sentence_scores
from stapes.search import ngram
from stapes.search.kenlm_trie import KenLmTrie
from stapes.search.kneser_ney import KneserNey
from stapes.search.ngram import OOV_PENALTY, load_ngrams
from stapes.text.vocabulary import Vocabulary

PROSE = [line.lower().split() for line in (ROOT / "LICENSE").read_text().splitlines() if line]
PIECES = Vocabulary("unigram", ("<blank>", "<unk>", "▁", "▁a", "▁ab", "b", "好"))
TEXTS = ["a ab", "ab abb a", "a ab abb", "abb", "a ab a a", "ab abb"]


def test_probabilities_are_those_worked_out_by_hand():
    model = KneserNey([["a", "b"], ["a", "b"], ["b"]], ["a", "b"], order=2)
    # a follows 1 word, b follows 2, and the end 1. The discounts are 0.5, 1 and 1.5.
    unigram_b = (2 - 1) / 4 + (0.5 + 1 + 0.5) / 4 / 3
    assert model.probability(("b",)) == pytest.approx(unigram_b)
    assert model.probability(("a", "b")) == pytest.approx((2 - 1) / 2 + 1 / 2 * unigram_b)
    assert model.probability(("<s>", "b")) == pytest.approx((1 - 0.5) / 3 + 1.5 / 3 * unigram_b)


@pytest.mark.parametrize("fewest", [1, 2])
def test_the_arpa_file_has_the_models_probabilities_which_sum_to_one(tmp_path, fewest):
    model = KneserNey(PROSE, {"<unk>"}.union(*PROSE), 3, fewest)
    model.write_arpa(tmp_path / "lm.arpa")
    [peer] = arpa.loadf(tmp_path / "lm.arpa", encoding="utf-8")
    for history in [("<s>",), ("of", "the"), ("the", "apache"), ("you", "work")]:
        read = [peer.p((*history, word)) for word in model.words]
        assert read == pytest.approx([model.probability((*history, w)) for w in model.words], 1e-4)
        assert sum(read) == pytest.approx(1, 1e-4)
    assert ("outstanding shares," in (tmp_path / "lm.arpa").read_text()) is (fewest == 1)


def scores_of(model, sentences):
    tokens = padded(sentences, 0)
    log_probs, _ = model(prepend(tokens, 0), model.start(len(tokens)))
    return sentence_scores(log_probs, tokens, 0, 0)


def written(path, sentences, order=3):
    KneserNey(sentences, sorted(set().union(*sentences)), order).write_arpa(path)
    return path


@pytest.mark.parametrize("cut", [str.split, lambda text: text.replace("abb", "▁ab b").split()])
def test_kenlm_gives_a_large_file_the_same_scores(tmp_path, monkeypatch, cut):
    is_over_tokens = cut is not str.split
    marked = [[f"▁{w}" if is_over_tokens and w[0] == "a" else w for w in cut(t)] for t in TEXTS]
    file = tmp_path / "lm.arpa.gz"
    file.write_bytes(gzip.compress(written(tmp_path / "lm.arpa", marked).read_bytes()))
    sentences = [list(s) for n in range(5) for s in itertools.product(range(2, 7), repeat=n)]
    small = load_ngrams(file, PIECES, ["b好"])
    monkeypatch.setattr(ngram, "LARGE", 10)
    large = load_ngrams(file, PIECES, ["b好"])
    assert isinstance(large.trie, KenLmTrie) and not isinstance(small.trie, KenLmTrie)
    assert isinstance(large, ngram.TokenNgrams) == is_over_tokens
    torch.testing.assert_close(scores_of(large, sentences), scores_of(small, sentences))


def test_a_large_file_that_is_cut_short_is_refused_by_name(tmp_path, monkeypatch):
    file = written(tmp_path / "lm.arpa", [text.split() for text in TEXTS])
    file.write_text(file.read_text()[:-80])
    monkeypatch.setattr(ngram, "LARGE", 10)
    with pytest.raises(StapesError, match=r"lm\.arpa: KenLM cannot read it"):
        load_ngrams(file, PIECES)


def test_without_kenlm_a_large_file_still_loads(tmp_path, monkeypatch, caplog):
    file = written(tmp_path / "lm.arpa", [text.split() for text in TEXTS])
    monkeypatch.setattr(ngram, "LARGE", 10)
    monkeypatch.setattr(ngram, "find_spec", lambda name: None)
    assert not isinstance(load_ngrams(file, PIECES).trie, KenLmTrie)
    assert "stapes[kenlm]" in caplog.text


def test_a_hotword_that_the_lm_lacks_is_not_taken_for_unknown(tmp_path):
    file, name = written(tmp_path / "lm.arpa", [text.split() for text in TEXTS]), [[3, 6]]
    plain, knowing = (scores_of(load_ngrams(file, PIECES, words), name) for words in ([], ["a好"]))
    assert plain < OOV_PENALTY and knowing > math.log(1e-4)


def test_each_search_gives_the_lm_its_own_hotwords(tmp_path):
    file = written(tmp_path / "lm.arpa", [["b", "d"], ["d"]], order=2)
    bundle = random_bundle("rnnt", f"decode.lm={file} 'decode.also.hot=hotwords=[db]'")
    searches = bundle.searches(bundle.blueprint.recipe.decode)
    known = {name: "db" in s.search.fusion.lm.trie.words for name, s in searches.items()}
    assert known == {"": False, "hot": True}
    assert isinstance(searches["hot"](babble(4000)), str)
