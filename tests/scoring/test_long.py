import json
import tracemalloc

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from benchmarks.scoring import noisy_pair, with_alternatives
from helpers import stapes
from stapes.scoring import weighted
from stapes.scoring.alignment import Alignment
from stapes.scoring.alternatives import align_lattices, parse
from stapes.scoring.comparison import STYLES

units = st.lists(st.sampled_from("abc"), max_size=14)


@pytest.fixture
def score(tmp_path, capsys):
    def score(said, heard, *options, name="x.trn", status=0):
        for side, words in (("ref", said), ("hyp", heard)):
            line = "{} (s-1)" if name.endswith(".trn") else 'id,text\ns-1,"{}"'
            (tmp_path / f"{side}-{name}").write_text(line.format(" ".join(words)))
        files = "--ref", tmp_path / f"ref-{name}", "--hyp", tmp_path / f"hyp-{name}"
        assert stapes("score", *files, "--json", *options) == status
        return capsys.readouterr().err if status else json.loads(capsys.readouterr().out)

    return score


def counts(result):
    return [result[key] for key in ("words", "substitutions", "deletions", "insertions")]


@pytest.mark.parametrize("style", STYLES)
@given(said=units, heard=units)
def test_bit_vectors_settle_ties_as_a_table_of_cells_does(style, said, heard):
    lattices = tuple(parse(" ".join(side), str.split) for side in (said, heard))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weighted, "FEWEST_BLOCK_ROWS", 2)
        pairs = weighted.align(said, heard, STYLES[style])
    assert [pairs] == align_lattices([lattices], STYLES[style])


def test_a_long_alignment_has_the_least_cost_and_holds_few_of_its_rows():
    said, heard = (list("".join(side)) for side in noisy_pair(1500))
    tracemalloc.start()
    found = Alignment(tuple(weighted.align(said, heard, STYLES["sclite"])))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    cost = 4 * found.substitutions + 3 * (found.deletions + found.insertions)
    assert cost == Levenshtein.distance(said, heard, weights=(3, 3, 4))
    assert peak < len(said) * len(heard) * 3 / 8 / 3  # a third of the table's bits


def test_ten_thousand_words_with_alternatives_get_sclites_counts(score):
    said, heard = noisy_pair(10_000)
    assert counts(score(with_alternatives(said), heard)) == [
        9942,
        680,
        357,
        422,
    ]  # from sclite 2.10


def test_a_cell_of_thirty_thousand_words_gets_jiwers_counts_and_a_real_interval(score):
    said, heard = noisy_pair(30_000)
    found, theirs = (
        score(said, heard, name="x.csv"),
        jiwer.process_words(*map(" ".join, (said, heard))),
    )
    assert counts(found) == [30_000, theirs.substitutions, theirs.deletions, theirs.insertions]
    share = found["wer"] / 100  # the errors are independent, and so about binomial
    width = 2 * 196 * (share * (1 - share) / 30_000) ** 0.5
    assert found["wer_high"] - found["wer_low"] == pytest.approx(width, rel=0.2)
    assert found["cer_low"] < found["cer"] < found["cer_high"]


@pytest.mark.parametrize(
    ("words", "style", "message"),
    [
        (["word"] * 50_001, "sclite", "over 200,000 characters"),
        (["word"] * 250_001, "plain", "over 1,000,000 characters"),
        (["{a/b}"] * 11_000, "sclite", "may be up to 1,000,000,000"),
    ],
)
def test_an_utterance_past_the_limit_is_refused(score, words, style, message):
    assert message in score(words, words[1:], "--style", style, status=1)
