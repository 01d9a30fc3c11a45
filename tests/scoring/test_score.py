import json
import sys

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import run, stapes
from stapes.scoring.alignment import Alignment
from stapes.scoring.wer import bootstrap_interval

sentences = st.lists(st.sampled_from(["a", "b", "cc", "é"]), min_size=1, max_size=12).map(" ".join)


@given(sentences, sentences)
def test_alignment_agrees_with_jiwer(reference, hypothesis):
    ours, theirs = Alignment.of(reference, hypothesis), jiwer.process_words(reference, hypothesis)
    assert ours.errors == theirs.substitutions + theirs.deletions + theirs.insertions
    assert ours.deletions - ours.insertions == theirs.deletions - theirs.insertions
    assert [said for said, _ in ours.pairs if said] == reference.split()
    assert [heard for _, heard in ours.pairs if heard] == hypothesis.split()


def score(tmp_path, references, hypotheses):
    (tmp_path / "ref").write_text(references)
    (tmp_path / "hyp").write_text(hypotheses)
    return stapes("score", "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp", "--json")


def test_empty_references_and_missing_hypotheses_count(tmp_path, capsys):
    assert score(tmp_path, "a one two three\nb\nc four five\n", "b uh\na one too three\n") == 0
    result = json.loads(capsys.readouterr().out)
    keys = ("wer", "words", "substitutions", "deletions", "insertions", "missing")
    assert [result[key] for key in keys] == [80, 5, 1, 2, 1, 1]


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        ("x (u1)\n", "x (u1)\n", "ids last"),
        ("a x\n", "b x\n", "'b'"),
        ("a x\n", "a x\na y\n", "hyp:2"),
        ("a\n", "a\n", "no words"),
    ],
)
def test_files_that_do_not_match_are_refused(tmp_path, capsys, references, hypotheses, message):
    assert score(tmp_path, references, hypotheses) == 1
    assert message in capsys.readouterr().err


def test_the_interval_covers_the_truth_95_times_in_100():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        words = rng.integers(3, 9, 200)
        errors = rng.binomial(words, rng.beta(1, 9, 200))  # errors cluster; their mean rate is 10%
        low, high = bootstrap_interval(errors, words)
        covered += low <= 10 <= high
    assert 0.91 <= covered / 400 <= 0.98


def test_scoring_and_planning_never_import_torch():
    modules = "stapes.stages.score, stapes.stages.prepare, stapes.stages.dvc, stapes.stages.train"
    code = f"import sys, stapes.pipeline.snakemake, {modules}; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout.strip() == "False"
