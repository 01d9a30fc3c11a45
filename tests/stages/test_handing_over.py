"""The model card, the page of `stapes compare`, and the sweep over the share of a corpus."""

import csv
import re
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from lab import finish, lab_in, printed_by
from markdown_it import MarkdownIt

from helpers import spoken_rows, stapes, write_kaldi
from stapes.corpus.manifest import read_split, read_summary
from stapes.io.bundle_index import verify_bundle
from stapes.io.files import read_json_lines
from stapes.recipe.stored import load_stored
from stapes.scoring.alignment import Alignment
from stapes.scoring.transcripts import read_transcripts

HOSTILE = "<img src=x onerror=alert(1)> ``[a](b) | *c* $x$"


@pytest.fixture(scope="module", autouse=True)
def lab(tmp_path_factory):
    with lab_in(folder := tmp_path_factory.mktemp("handed"), utterances=24):
        yield folder


def test_the_hub_reads_the_card_which_has_no_transcript_or_private_path(lab):
    run = finish("card", "prepare.text.language=en-GB", corpus=lab / "calls")
    card = ModelCard.load(run.model / "README.md")
    assert (card.data.pipeline_tag, card.data.language) == ("automatic-speech-recognition", "en")
    scores = {(r.dataset_split, r.metric_type): r.metric_value for r in card.data.eval_results}
    assert scores == {
        (split, name): getattr(run.metrics[split], name)
        for split in ("dev", "test")
        for name in ("wer", "cer")
    }
    assert "name=card set=prepare.text.language=en-GB" in card.text and "not stated" in card.text
    private = [lab.name, *(u.text for u in read_split(run.folder / "references", "test"))]
    assert not any(text in card.content for text in private)


def test_stating_a_licence_trains_nothing_and_users_text_stays_text(capsys):
    Path(HOSTILE).symlink_to("calls")
    finish("plain", corpus=HOSTILE)
    capsys.readouterr()
    run = finish("plain", {"prepare.licence": f"{HOSTILE}\n---\n# Heading"}, corpus=HOSTILE)
    assert "Reusing the finished run" in capsys.readouterr().err
    card = ModelCard.load(run.model / "README.md")
    assert card.data.eval_results[0].dataset_name == HOSTILE
    page = MarkdownIt("gfm-like", {"linkify": False}).render(card.text)
    tags = {"h1", "h2", "p", "code", "pre", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", page)) == tags and page.count("<h1>") == 1
    assert "The corpus: <code>&lt;img src=x" in page
    assert "<img" not in run.report.read_text()


def test_the_card_follows_the_model_until_the_user_edits_it(capsys):
    card = finish("edited").model / "README.md"
    finish("edited", "decode.beam=2")
    text = card.read_text()
    assert "decode.beam=2" in text
    card.unlink()
    finish("edited", "decode.beam=2")
    assert card.read_text() == text

    card.write_text(mine := text.replace("## Use", "## How to use it"))
    (card.parents[1] / "report.html").unlink()
    finish("edited", "decode.beam=2")
    assert "has your edits" in capsys.readouterr().err
    run = finish("edited", "decode.beam=3")
    assert "has your edits" in capsys.readouterr().err and card.read_text() == mine
    assert load_stored(run.model).decode.beam == 3

    card.write_text(mine + "More.")  # it is no part of what the bundle or its record vouches for
    finish("edited", "decode.beam=3")
    assert capsys.readouterr().err == "" and verify_bundle(run.model)


def test_shares_are_nested_seeded_and_accounted_for(tmp_path):
    def prepared(settings):
        out = tmp_path / str(len([*tmp_path.iterdir()]))
        given = "prepare.dev=[dev] prepare.test=[test] prepare.train=[train] " + settings
        assert stapes("prepare", "--source", source, "--out", out, "--set", given) == 0
        summary, rejected = read_summary(out), read_json_lines(out / "rejected.jsonl")
        assert summary["kept"] + len(rejected) == 60
        ids = {split: {u.id for u in read_split(out, split)} for split in summary["splits"]}
        return ids, summary["splits"]["train"]["seconds"]

    rows, source = spoken_rows(60), tmp_path / "source"
    for name, part in (("train", rows[:50]), ("dev", rows[50:55]), ("test", rows[55:])):
        write_kaldi(source / name, part)
    (fifth, short), (half, longer), (whole, seconds) = (
        prepared(f"prepare.train_share={share}") for share in (0.2, 0.5, 1)
    )
    assert fifth["train"] < half["train"] < whole["train"]
    assert (fifth["dev"], fifth["test"]) == (whole["dev"], whole["test"])
    assert 0 <= short / seconds - 0.2 < 0.04 and 0 <= longer / seconds - 0.5 < 0.04
    assert prepared("prepare.train_share=0.2 prepare.seed=1")[0]["train"] != fifth["train"]


def test_corpora_mix_by_weight_from_the_command_line():
    write_kaldi(Path("more"), spoken_rows(6, first=1))
    with open("more.csv", "w", newline="") as file:
        rows = ([f"more/wav/{key}.wav", text] for key, _, text, _ in spoken_rows(6, first=1))
        csv.writer(file).writerows([["audio", "text"], *rows])
    steps = []
    for weight in (1, 6):
        run = finish("mixed", f"prepare.also.more=more.csv batch.mix.more={weight}")
        steps.append(read_json_lines(run.folder / "train/log.jsonl")[-1]["step"])
    assert steps[0] != steps[1]
    assert "Also trained on `more.csv`" in (run.model / "README.md").read_text()


def test_the_comparison_overlays_curves_plots_hours_and_shows_what_changed(capsys):
    talkative = "decode.blank_penalty=3 prepare.dev_share=0.3"
    whole, half = finish("_all", talkative), finish("half", f"{talkative} prepare.train_share=0.5")
    printed_by(capsys, "compare", whole.folder, half.folder)
    page = Path("exp/calls/compare.html").read_text()
    by_size, curves = re.findall("<svg.*?</svg>", page, re.DOTALL)
    hours = [
        read_summary(r.folder / "references")["splits"]["train"]["seconds"] / 3600
        for r in (whole, half)
    ]
    assert all(f">{size:.3g}</text>" in by_size for size in hours)
    assert ">_all</text>" in curves and ">half</text>" in curves

    before, after = (read_transcripts(run.folder / "dev.hyp").texts for run in (whole, half))
    gains = {
        u.id: Alignment.of(u.text, before[u.id]).errors - Alignment.of(u.text, after[u.id]).errors
        for u in read_split(whole.folder / "references", "dev")
    }
    changed = {key for key, gain in gains.items() if gain}
    assert changed and set(re.findall(r'<tr><td class="quiet">(.*?)<', page)) == changed
    assert f"half: {sum(gain > 0 for gain in gains.values())} got better" in page

    Path("exp/calls/compare.html").write_text("mine")
    assert stapes("compare", whole.folder, half.folder) == 0
    assert "No page was written" in capsys.readouterr().err
    assert stapes("compare", whole.folder, "--out", "exp/calls/compare.html") == 1
    assert Path("exp/calls/compare.html").read_text() == "mine"
    assert stapes("compare", whole.folder, "--out", "alone.html", "--json") == 0
    assert "Would more data help" not in Path("alone.html").read_text()
