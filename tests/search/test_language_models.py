import gzip
import itertools
import math

import arpa
import pytest
import torch
from other_tokenizers import BlankLast
from random_models import TOKENS, babble, random_arpa, random_bundle, saved, text_bundle
from torch.nn import functional as F

from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.export import torchscript
from stapes.nn.sentences import padded, sentence_scores
from stapes.search.ngram import OOV_PENALTY, load_ngrams
from stapes.text.vocabulary import Vocabulary

PIECES = ("<blank>", "<unk>", "▁", "▁a", "▁ab", "b", "好")
SEARCHES = [
    ("jasper", {}),
    ("rnnt", {}),
    ("las", {"method": "attention"}),
    ("las", {"method": "joint"}),
    ("u2pp", {"method": "rescoring"}),
]


def peers_score(peer, words):
    known = [word if word in peer else "<unk>" for word in words]
    history = ["<s>", *known, "</s>"]
    ngrams = (
        tuple(history[max(0, end - peer.order()) : end]) for end in range(2, len(history) + 1)
    )
    return math.log(10) * sum(map(peer.log_p_raw, ngrams))


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("words", [PIECES[2:6], ("a", "ab", "abb", "b好", "好")])
def test_ngrams_score_sentences_as_the_arpa_package_does(tmp_path, words, order):
    file, vocabulary = (
        random_arpa(tmp_path / "lm.arpa", words, order),
        Vocabulary("unigram", PIECES),
    )
    model, [peer] = load_ngrams(file, vocabulary), arpa.loadf(file, encoding="utf-8")
    sentences = [
        list(s) for count in range(6) for s in itertools.product(range(2, 7), repeat=count)
    ]
    tokens, expected = padded(sentences, 0), []
    for sentence in sentences:
        if "▁" in words:
            expected.append(peers_score(peer, [PIECES[token] for token in sentence]))
        else:
            own = vocabulary.decode(sentence).split()
            expected.append(peers_score(peer, own) + OOV_PENALTY * sum(w not in words for w in own))
    found = sentence_scores(model(F.pad(tokens, (1, 0)), model.start(len(tokens)))[0], tokens, 0, 0)
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "just words\n", "has no .data. line"),
        (lambda text: text[: len(text) // 2].rpartition("\n")[0], "and says"),
        (lambda text: text.replace("\t<unk>", "x\t<unk>"), r"lm.arpa:9: not an entry of 1-grams"),
        (lambda text: text.replace(" a ", " q "), "a word that no 1-gram has"),
        (lambda text: text.replace("好", "▁q"), "tokens that the model's vocabulary lacks: a, ▁q"),
        (
            lambda text: text.replace("好", "Q").replace("\ta", "\tA").replace(" a", " A"),
            "same case",
        ),
    ],
)
def test_a_faulty_or_foreign_arpa_file_is_refused(tmp_path, change, message):
    file = random_arpa(tmp_path / "lm.arpa", ("a", "好"))
    file.write_text(change(file.read_text("utf-8")), "utf-8")
    with pytest.raises(StapesError, match=message):
        load_ngrams(file, Vocabulary("unigram", PIECES))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lms")
    words = random_arpa(folder / "words", ("é", "éb", "b好", "d")).read_bytes()
    (folder / "words.gz").write_bytes(gzip.compress(words))
    return {
        "lstm": saved(text_bundle("lm_lstm", "model.network.width=8"), folder / "lstm"),
        "transformer": saved(
            text_bundle("lm_transformer", "model.network.context=2"), folder / "t"
        ),
        "backward": saved(text_bundle("lm_lstm", "model.backward=true"), folder / "backward"),
        "tokens": str(random_arpa(folder / "tokens", TOKENS[2:])),
        "words": str(folder / "words.gz"),
    }


@pytest.mark.parametrize(("recipe", "search"), SEARCHES)
def test_a_weight_of_zero_changes_nothing_and_a_large_one_steers(models, recipe, search):
    bundle, waveforms = random_bundle(recipe), [babble(9000), babble(4000)]
    search = {"beam": 3, "nbest": 3, **search}
    plain = bundle.recogniser(**search).nbest(waveforms)
    for name in ("lstm", "words"):
        assert bundle.recogniser(**search, lm=models[name], lm_weight=0).nbest(waveforms) == plain
    heavy = {**search, "lm": models["tokens"], "lm_weight": 5}
    fused, rescored = (
        bundle.recogniser(**heavy, lm_use=use).nbest(waveforms) for use in ("fusion", "rescoring")
    )
    assert dict(fused[0]).keys() != dict(plain[0]).keys() == dict(rescored[0]).keys()


@pytest.mark.parametrize(("recipe", "search"), SEARCHES)
@pytest.mark.parametrize(
    ("name", "use"),
    [("lstm", "fusion"), ("transformer", "fusion"), ("words", "fusion"), ("backward", "rescoring")],
)
def test_in_a_wide_beam_each_hypothesis_gains_its_weighted_score(models, recipe, search, name, use):
    bundle = random_bundle(recipe)
    hidden, lengths = torch.randn(2, 2, bundle.model.encoder.width), torch.tensor([2, 1])
    guided = {"lm": models[name], "lm_weight": 0.7, "lm_use": use, "length_bonus": 0.2}
    plain, found = (
        bundle.recogniser(beam=64, **search, **own).search(hidden, lengths) for own in ({}, guided)
    )
    if name == "words":
        [peer] = arpa.loadf(models[name].removesuffix(".gz"), encoding="utf-8")
    else:
        scorer = Bundle.load(models[name]).for_inference()
    for before, after in zip(plain, found, strict=True):
        expected = {}
        for tokens, score in (own for own in before if 1 not in own.tokens):
            if name == "words":
                words = bundle.blueprint.vocabulary.decode(tokens).split()
                own = peers_score(peer, words) + OOV_PENALTY * sum(w not in peer for w in words)
            else:
                own = scorer(tokens)
            expected[tuple(tokens)] = score + 0.7 * own + 0.2 * len(tokens)
        scores = {tuple(tokens): score for tokens, score in after if 1 not in tokens}
        assert len(scores) > 5 and scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("recipe", "name"), [("jasper", "words"), ("rnnt", "tokens"), ("las", "transformer")]
)
def test_an_export_carries_its_language_model(models, tmp_path, recipe, name):
    recogniser, waveforms = random_bundle(recipe).recogniser(lm=models[name]), [babble(8000)]
    torchscript.save_scripted(recogniser, tmp_path / "model.pt")
    [found] = torchscript.load_scripted(tmp_path / "model.pt").nbest(waveforms)
    assert dict(found) == pytest.approx(dict(recogniser.nbest(waveforms)[0]), abs=1e-4)


def test_a_model_that_does_not_fit_is_refused_by_name(models, tmp_path):
    other = saved(text_bundle("lm_lstm", tokens=[*TOKENS[:-1], "z"]), tmp_path / "other")
    for lm, message in (
        (other, f"decode.lm: {other} has another vocabulary: 7 char tokens.*only one has d, z"),
        (models["backward"], "reads backwards"),
        (saved(text_bundle("skip_thought"), tmp_path / "skip"), "is of the family skip_thought"),
        (str(tmp_path), "is no bundle"),
        ("lm_lstm", "is a recipe, which only Snakemake and DVC build first"),
        ("lm_lsmt", "Did you mean 'lm_lstm'"),
    ):
        with pytest.raises(StapesError, match=message):
            random_bundle("jasper").recogniser(lm=lm)


@pytest.mark.parametrize("words", [("a", "ab"), ("|", "a", "b")])
def test_another_word_marker_than_sentencepieces_serves_words_and_tokens(tmp_path, words):
    tokenizer = BlankLast(Vocabulary("char", ("<blank>", "<unk>", "▁", "a", "b")))
    tokenizer.tokens[tokenizer.tokens.index("▁")] = "|"  # as in wav2vec 2.0
    file = random_arpa(tmp_path / "lm.arpa", words)
    model, [peer] = load_ngrams(file, tokenizer), arpa.loadf(file, encoding="utf-8")
    tokens = torch.tensor([tokenizer.encode("ab a")])
    log_probs, _ = model(F.pad(tokens, (1, 0), value=tokenizer.bos_id), model.start(1))
    found = sentence_scores(log_probs, tokens, tokenizer.pad_id, tokenizer.eos_id)
    assert found.item() == pytest.approx(peers_score(peer, "ab|a" if "|" in words else ["ab", "a"]))


def test_a_file_of_chinese_characters_scores_each_of_them(tmp_path):
    file = random_arpa(tmp_path / "lm.arpa", ("好", "你"))
    model, [peer] = (
        load_ngrams(file, Vocabulary("char", TOKENS)),
        arpa.loadf(file, encoding="utf-8"),
    )
    found = sentence_scores(
        model(torch.tensor([[0, 5, 5]]), model.start(1))[0], torch.tensor([[5, 5]]), 0, 0
    )
    assert found.item() == pytest.approx(peers_score(peer, "好好"))
    with pytest.raises(StapesError, match="is over single characters"):
        load_ngrams(file, Vocabulary("unigram", PIECES))
