import json
import math
import random

import pytest
import sacrebleu

from helpers import stapes


def score(tmp_path, capsys, metric, references, hypotheses, status=0):
    for name, texts in (("ref", references), ("hyp", hypotheses)):
        lines = (f"u{at} {text}\n" for at, text in enumerate(texts) if text is not None)
        (tmp_path / name).write_text("".join(lines), "utf-8")
    files = "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp"
    assert stapes("score", "--metric", metric, "--json", *files) == status
    return capsys.readouterr().err if status else json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("words", "tokenize"), [("Aa b, c d. e", "13a"), ("你好 我 是 。", "zh")])
def test_bleu_and_chrf_are_sacrebleus(tmp_path, capsys, words, tokenize):
    rng, space = random.Random(0), " " * (tokenize != "zh")
    references = [space.join(rng.choices(words.split(), k=9)) for _ in range(200)]
    hypotheses = [text[: rng.randint(3, 20)].strip() for text in references[1:]]
    found = score(tmp_path, capsys, "bleu", references, [None, *hypotheses])
    for name, peer in (("bleu", sacrebleu.BLEU(tokenize=tokenize)), ("chrf", sacrebleu.CHRF())):
        expected = peer.corpus_score(["", *hypotheses], [references], n_bootstrap=1000)
        assert found[name] == pytest.approx(expected.score, abs=1e-4)
        assert found[f"{name}_high"] - found[f"{name}_low"] == pytest.approx(2 * expected._ci, 0.15)
    assert found["missing"] == 1 and f"tok:{tokenize}" in found["bleu_signature"]


def test_perplexity_for_each_token_and_each_word(tmp_path, capsys):
    found = score(tmp_path, capsys, "perplexity", ["a b", "c"], ["-6 5 1", "-4 3 0"])
    assert found["perplexity"] == pytest.approx(math.exp(10 / 8), abs=1e-4)
    assert found["word_perplexity"] == pytest.approx(math.exp(10 / 5), abs=1e-4)
    ends = found["perplexity_low"], found["perplexity_high"]
    assert ends == pytest.approx((math.exp(6 / 5), math.exp(4 / 3)), abs=1e-4)
    assert (found["tokens"], found["words"], found["unknown"]) == (8, 5, 1)


@pytest.mark.parametrize(
    ("metric", "hypotheses", "message"),
    [
        ("perplexity", ["-1 2 0"], "u1 is in one alone"),
        ("perplexity", ["-1 2 0", "some words"], "u1 has 'some words'"),
        ("bleu", ["a", "b", "c"], "lacks: 'u2'"),
    ],
)
def test_hypotheses_that_do_not_fit_are_refused(tmp_path, capsys, metric, hypotheses, message):
    assert message in score(tmp_path, capsys, metric, ["a", "b"], hypotheses, status=1)
