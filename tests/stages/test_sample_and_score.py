"""Using a language model on new text: scores, unknown characters, and sampling."""

import json
import math
from collections import Counter

import pytest
from random_models import LETTERS, saved, text_bundle

from helpers import stapes
from stapes.io.files import read_json_lines
from stapes.text.config import TokenSettings
from stapes.text.learning import learn_vocabulary

ENGLISH = ["It was late.", "She went home.", "They had a long way to go."]
CHINESE = "今天晚上我们回家很晚了"


@pytest.fixture(scope="module")
def lm():
    return text_bundle("lm_lstm", tokens=learn_vocabulary(ENGLISH, TokenSettings()))


def test_unknown_text_is_never_the_likelier(lm):
    assert lm.encode([CHINESE]) == lm.encode([CHINESE[0]])  # one <unk> for the whole run
    [english], [chinese], [one] = (lm.score([text]) for text in (ENGLISH[0], CHINESE, CHINESE[0]))
    assert chinese < english
    assert one - chinese == pytest.approx(10 * math.log(150_000), abs=0.2)


def test_evaluate_scores_each_line_and_counts_unknown_characters(lm, tmp_path, capsys):
    (text := tmp_path / "new.txt").write_text("\n".join(lines := [*ENGLISH, CHINESE]))
    model, out = saved(lm, tmp_path / "lm"), tmp_path / "out"
    for _ in range(2):  # it replaces its own files
        assert stapes("evaluate", "--model", model, "--source", text, "--out", out, "--json") == 0
    whole, rows = (
        json.loads(capsys.readouterr().out.splitlines()[-1]),
        read_json_lines(out / "lm.scores.jsonl"),
    )
    assert [row["text"] for row in rows] == lines
    assert [row["log_probability"] for row in rows] == pytest.approx(lm.score(lines), abs=1e-3)
    assert [row["unknown_characters"] for row in rows] == [0, 0, 0, 11]
    assert (whole["unknown"], whole["unknown_characters"]) == (1, 11)
    nats = -sum(lm.score(lines)) / sum(len(tokens) + 1 for tokens in lm.encode(lines))
    assert whole["perplexity"] == pytest.approx(math.exp(nats), rel=1e-3)


@pytest.mark.parametrize("backward", ["false", "true"])
def test_sentences_are_drawn_as_often_as_they_are_scored(backward):
    lm = text_bundle("lm_lstm", f"model.backward={backward}", tokens=("<blank>", "<unk>", "a", "b"))
    lm.model.output.bias.data += lm.model.output.bias.new_tensor([1.0, -50, 0.5, 0])
    drawn = Counter(lm.sample(count=1500))
    for text in ("", "a", "b", "ab", "ba"):
        share = math.exp(lm.score([text])[0])
        assert drawn[text] / 1500 == pytest.approx(share, abs=3.5 * math.sqrt(share / 1500))
    prompted = lm.sample("ab", 20)
    assert all(
        text.endswith("ab") if backward == "true" else text.startswith("ab") for text in prompted
    )


def test_the_seed_and_the_temperature_decide_the_sentences(tmp_path, capsys):
    model = saved(text_bundle("lm_transformer", tokens=LETTERS), tmp_path / "lm")

    def drawn(*options):
        assert stapes("sample", "--model", model, "so", "--count=3", *options) == 0
        return capsys.readouterr().out.splitlines()

    first = drawn()
    assert len({*first}) == 3 and all(text.startswith("so") and "<" not in text for text in first)
    assert drawn("--count=4")[:3] == first != drawn("--seed=1")
    assert len({*drawn("--temperature=0", "--count=2")}) == 1
    assert stapes("sample", "--model", model, "好") == 1
    assert stapes("sample", "--model", model, "--temperature=-1") == 1
