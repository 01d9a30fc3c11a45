"""Decoding, scoring and reporting as single stages, on a corpus prepared unlike the model's."""

import json
import re
import shutil
from dataclasses import asdict

import pytest
import soundfile

from helpers import stapes
from stapes.config.assignments import parse_overrides, to_yaml
from stapes.io.files import read_json, read_json_lines, write_json, write_json_lines
from stapes.pipeline.about import describe
from stapes.pipeline.params import Params
from stapes.pipeline.sweeps import name_for
from stapes.report.page import write_clips
from stapes.report.players import ClipFolder
from stapes.scoring.normalisation import Normalisation, choose

AS_IT_IS = "prepare.text.case=keep prepare.text.punctuation=keep"


def score(results, *options, data=None):
    files = "--ref", (data or results / "data") / "test.jsonl", "--hyp", results / "test.hyp"
    assert stapes("score", *files, "--out", results / "metrics.json", *options) == 0
    return read_json(results / "metrics.json")["test"]


def report(results, *options):
    page = results / "report.html"
    paths = "--results", results, "--data", results / "data", "--out", page
    assert stapes("report", *paths, *options) == 0
    return page.read_text()


@pytest.fixture(scope="module")
def decoded(prepared, trained, tmp_path_factory):
    """Results whose test set has capitals and full stops, which the model never writes."""
    results = shutil.copytree(trained, tmp_path_factory.mktemp("decoded") / "written")
    recipe = results / "model/recipe.yaml"  # its corpus had neither, so this is true of it
    settings = recipe.read_text().replace("case: keep", "case: lower")
    recipe.write_text(settings.replace("punctuation: keep", "punctuation: remove"))
    source = shutil.copytree(prepared.corpus, results.with_name("corpus"))
    lines = (line.split(maxsplit=1) for line in (source / "text").read_text().splitlines())
    (source / "text").write_text("".join(f"{key} {text.title()}.\n" for key, text in lines))
    data = results / "data"
    assert stapes("prepare", "--source", source, "--out", data, "--set", AS_IT_IS) == 0
    paths = "--model", results / "model", "--data", data, "--out", results
    assert stapes("decode", *paths, "--splits", "test") == 0
    return results


@pytest.fixture
def results(decoded, tmp_path):
    return shutil.copytree(decoded, tmp_path / "exp" / "written")


def test_the_models_normalisation_reaches_the_score_the_report_and_compare(
    results, prepared, capsys
):
    plain = shutil.copytree(results, results.with_name("plain"))
    shutil.copytree(prepared.data, plain / "data", dirs_exist_ok=True)
    expected = score(plain)
    capsys.readouterr()

    as_written = score(results, "--set", AS_IT_IS)
    normalised = score(results)
    assert (normalised["wer"], normalised["cer"]) == (expected["wer"], expected["cer"])
    assert normalised["wer"] < as_written["wer"]
    line = "normalisation (case=lower punctuation=remove) was applied to the references"
    assert line in capsys.readouterr().out

    pages = report(results), report(plain)
    errors = [re.findall(r'<span class="pair.*', page) for page in pages]
    assert line in pages[0] and errors[0] and errors[0] == errors[1]
    capsys.readouterr()
    assert stapes("compare", plain, results, "--json") == 0
    assert json.loads(capsys.readouterr().out)["tests"][0]["difference"] == 0


def test_other_hypotheses_are_normalised_only_on_request(results, capsys):
    expected = score(results)["wer"]
    hypotheses = results / "test.hyp"
    hypotheses.write_text(hypotheses.read_text() + "\n")  # no longer what the model wrote
    assert score(results)["wer"] > expected
    [advised] = re.findall(r'give --set "(.*)"', capsys.readouterr().err)
    assert score(results, "--set", advised)["wer"] == expected
    assert score(results, "--model", results / "model")["wer"] == expected
    plain = "prepare.text.case=upper prepare.text.punctuation=remove"
    assert score(results, "--set", plain)["wer"] == expected


def test_references_that_were_prepared_as_the_models_were_are_left_alone():
    assert choose({"case": "lower"}, {"case": "lower", "unicode": "NFC"}, {}) == Normalisation()


def test_what_the_corpus_has_lost_is_taken_from_the_hypotheses_too():
    model, corpus = (
        {"case": "keep", "punctuation": "keep"},
        {"case": "lower", "punctuation": "keep"},
    )
    chosen = choose(model, corpus, {})
    assert chosen.hypotheses["case"] == "lower" and not chosen.references
    chosen = choose({"case": "upper"}, corpus, {})
    assert chosen.references["case"] == "upper" and not chosen.hypotheses


def test_every_place_says_how_much_of_the_set_was_scored(results, capsys):
    lost = [{"id": "x", "reason": "", "where": "", "split": s} for s in ("test", "test", "train")]
    write_json_lines(results / "data/rejected.jsonl", [*lost, lost[0] | {"kind": "repeat"}])
    kept = len(read_json_lines(results / "data/test.jsonl"))
    sentence = re.compile(rf"Only {kept} of the set.{{1,5}}s {kept + 2} utterances are scored")
    assert score(results)["rejected"] == 2 and sentence.search(capsys.readouterr().out)
    score(results, "--json")
    assert json.loads(capsys.readouterr().out)["rejected"] == 2
    assert sentence.search(report(results))
    assert stapes("compare", results) == 0 and sentence.search(capsys.readouterr().out)


def test_the_page_owns_up_to_training_on_what_is_now_held_out(results):
    record = results / "train/training.json"
    write_json(record, read_json(record) | {"held_out_since": ["a", "b"]})
    score(results)
    assert "trained it on 2 utterances that are now held out" in report(results)


def test_the_page_plays_clips_from_beside_it_and_removes_only_its_own(results):
    score(results)
    page, folder = report(results), results / "report_clips"
    addresses = re.findall(r'<audio controls src="([^"]*)"', page)
    assert addresses and "data:audio" not in page
    assert {results / address for address in addresses} == set(folder.iterdir())
    assert all(soundfile.info(results / address).duration > 0.3 for address in addresses)

    shutil.rmtree(folder)  # as after `dvc pull`
    assert not ClipFolder(results / "report.html").serves(page)
    write_clips(results / "report.html", results, results / "data")
    assert ClipFolder(results / "report.html").serves(page)

    mine = {folder / "notes.txt", folder / f"clip-{'0' * 16}.mp3"}
    for file in mine:
        file.write_text("mine")
    shutil.copy(results / "data/test.jsonl", results / "test.hyp")
    assert score(results)["wer"] == 0 and "<audio" not in report(results)
    assert set(folder.iterdir()) == mine


def test_the_page_holds_no_path_outside_the_project(results, tmp_path, monkeypatch):
    monkeypatch.chdir(results.parent)
    home = tmp_path / "Alice Smith"
    home.mkdir()
    overrides = parse_overrides([f"'decode.hotword_file={home}/hot words.txt'"], "")
    results = results.rename(results.with_name(name_for("rnnt", overrides)))
    params = Params(
        corpus=str(home / "calls.csv"), out=results.parent, name="auto", overrides=overrides
    )
    settings = {"decode": {"hotword_file": overrides[0].value}}
    about = describe(params, "rnnt", results, settings)
    (tmp_path / "about.yaml").write_text(to_yaml(asdict(about)))
    row = {"id": f"{home}/a.wav", "where": f"{home}/calls.csv:3", "split": "train"}
    row["reason"] = f"{home}/a.wav: is gone."
    write_json_lines(results / "data/rejected.jsonl", [row])
    score(results)
    page = report(results, "--about", tmp_path / "about.yaml")
    assert not re.findall(rf"Alice|Smith|{tmp_path.name}|{tmp_path.parent.name}", page)
    assert all(
        text in page
        for text in ("=.../calls.csv", ".../calls.csv:3", "a.wav: is gone", "hot words.txt")
    )


def test_the_page_replaces_no_input_and_nothing_of_the_users(results, capsys):
    score(results)
    (results / "notes.html").write_text("mine")
    for name, message in (("test.hyp", "is an input"), ("notes.html", "--overwrite")):
        before, paths = (
            (results / name).read_text(),
            ("--results", results, "--data", results / "data"),
        )
        assert stapes("report", *paths, "--out", results / name) == 1
        assert message in capsys.readouterr().err and (results / name).read_text() == before


@pytest.mark.parametrize("content", ['{"test": {}}', '{"test": {"utterances": 1}}', '{"test": 1}'])
def test_damaged_scores_are_refused_by_name(results, capsys, content):
    (results / "metrics.json").write_text(content)
    paths = "--results", results, "--data", results / "data", "--out", results / "page.html"
    assert stapes("report", *paths) == stapes("compare", results) == 1
    assert capsys.readouterr().err.count("metrics.json") == 2
