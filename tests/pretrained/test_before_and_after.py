"""Scoring a fine-tuned model without case and punctuation, and against the published one."""

import shutil

import pytest
from tiny_published import LICENCE, write_published

from helpers import noise, prepare, spoken_rows, stapes, write_kaldi
from stapes import evaluate
from stapes.io.files import read_json, write_json_lines
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.report.fine_tuning import changes, conclusion, search_remark


def test_the_published_model_is_scored_too_and_case_does_not_count(
    tmp_path, capsys, worker_in_process
):
    rows = [(*row[:2], f"{row[2].capitalize()}!", row[3]) for row in spoken_rows(12)]
    corpus, published = write_kaldi(tmp_path / "corpus", rows), write_published(tmp_path / "base")
    (recipe := tmp_path / "mine.yaml").write_text(
        "family: ctc\ntrain: {max_epochs: 1, precision: fp32, rehearse: false}\n"
        f"model: {{tokenizer: published, encoder: {{type: pretrained, pretrained: {published}}}}}"
    )
    experiment = Experiment(Params(corpus=str(corpus), out=tmp_path / "exp"), str(recipe))
    experiment.write_settings()
    for stage in experiment.stages:
        assert stapes(*experiment.arguments(stage)) == 0
    results, test = experiment.results, experiment.outputs("prepare")[0] / "test.jsonl"
    metrics, page = read_json(results / "metrics.json"), (results / "report.html").read_text()
    as_published = evaluate(published, test)
    assert metrics["test-before"]["cer"] == as_published.cer
    assert metrics["test"]["normalisation"]["hypotheses"]["case"] == "lower"
    assert "!" in test.read_text() and metrics["test"]["characters"] == as_published.characters
    assert "Before and after fine-tuning" in page and LICENCE in page
    assert "decoded greedily, and the bundle with a beam search, so" in page

    shutil.rmtree(published)  # a bundle on its own needs no other model
    alone = shutil.copytree(results / "model", tmp_path / "alone/model")
    assert stapes("decode", "--model", alone, "--data", test.parent, "--out", alone.parent) == 0
    assert not list(alone.parent.glob("decoded/*before*"))


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        ((30, 30), (2, 2), "Fine-tuning helped."),
        ((40, 0), (0, 12), "Fine-tuning helped, but not on test: far."),
        ((5, 5), (4, 5), "may not have helped"),
        ((5, 5), (5, 5), "did not help"),
        ((2, 2), (30, 30), "did not help"),
    ],
)
def test_the_report_says_plainly_whether_it_helped(tmp_path, before, after, sentence):
    """Each pair is the number of wrong utterances, of 40, in the two subsets."""
    keys = [(subset, n) for subset in ("near", "far") for n in range(40)]
    fields = {"audio": "", "start": 0, "duration": 0, "text": "a b", "speaker": "", "checksum": ""}
    rows = ({"id": f"{subset}{n}", "subset": subset, **fields} for subset, n in keys)
    write_json_lines(tmp_path / "test.jsonl", rows)
    (tmp_path / "decoded").mkdir()
    for name, wrong in (("decoded/test-before.hyp", before), ("test.hyp", after)):
        lines = (f"{s}{n} a {'x' if n < wrong[s == 'far'] else 'b'}\n" for s, n in keys)
        (tmp_path / name).write_text("".join(lines))
    found = changes(tmp_path, tmp_path, {"test": {}, "test-before": {}})
    assert [change.name for change in found] == ["test", "test: near", "test: far"]
    assert (found[0].before, found[2].after) == (100 * sum(before) / 160, 100 * after[1] / 80)
    assert sentence in conclusion(found)
    assert "did not help" in conclusion(found, is_unchanged=True)


def test_a_gain_from_the_search_is_not_put_down_to_fine_tuning():
    assert not search_remark({"decode.beam": 1, "decode.lm": "", "decode.hotwords": []})
    remark = search_remark({"decode.beam": 4, "decode.lm": "words.arpa"})
    assert "with a beam search and a language model, so" in remark


@pytest.mark.parametrize(
    ("written", "learnt"), [("OPEN THE DOOR", "open the door"), ("Call the BBC.", "Call the BBC.")]
)
def test_case_auto_lowers_only_a_corpus_in_capitals(tmp_path, written, learnt):
    rows = [(name, name, f"{written} {name}", noise(name)) for name in "123456"]
    corpus = write_kaldi(tmp_path / "corpus", rows)
    splits, _ = prepare(corpus, tmp_path / "data", "prepare.text.case=auto")
    assert splits["train"][0].text.startswith(learnt)
