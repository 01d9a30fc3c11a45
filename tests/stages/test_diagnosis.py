"""The report's findings, each on a run made to have its fault, and its tables of errors."""

import csv
import html
import re
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
from lab import finish, lab_in

from helpers import noise, spoken_rows
from stapes import train
from stapes.corpus.manifest import read_split
from stapes.report import diagnosis
from stapes.report.breakdown import estimated_snr
from stapes.scoring.transcripts import read_transcripts

AUGMENTATIONS = ("tempo", "warp", "hiss", "frequency_masks", "time_masks_per_second")
BY_HEART = "train.max_epochs=60 train.lr=1e-2 model.encoder.dropout=0 prepare.dev_share=0.3 "
BY_HEART += " ".join(f"augment.{name}=0" for name in AUGMENTATIONS)
LM = "model.network.width=16 model.network.layers=1 train.rehearse=false vocab.type=word "
LM += "train.max_epochs=12 train.lr=3e-2 batch.tokens=96 export.formats=[]"


@pytest.fixture(scope="module", autouse=True)
def lab(tmp_path_factory):
    with lab_in(tmp_path_factory.mktemp("diagnosed"), utterances=24):
        yield


def findings(run):
    found = re.findall(r'"finding"><strong>(.*?)\.</strong> (.*?)</p>', run.report.read_text())
    return {title: html.unescape(text) for title, text in found}


def table(run, title):
    [rows] = re.findall(rf"<h2>{re.escape(title)}</h2>(.*?)</table>", run.report.read_text(), re.S)
    cells = (re.findall(r"<td[^>]*>(.*?)</td>", row) for row in rows.split("<tr>")[2:])
    return {html.unescape(name): rest for name, *rest in cells}


def test_a_run_that_was_cut_short_is_still_improving(capsys):
    found = findings(finish("short", "train.max_epochs=3"))
    assert "<code>train.max_epochs=6</code>" in found["Still improving"]
    assert "Overfitting" not in found and "Still improving. The dev loss" in capsys.readouterr().err
    assert "train.max_steps=16" in findings(finish("steps", "train.max_steps=8"))["Still improving"]


def test_a_run_that_learnt_its_data_by_heart_is_overfitting():
    found = findings(finish("long", BY_HEART))
    assert "average.choose=best" in found["Overfitting"] and "Still improving" not in found


def test_a_search_that_says_too_little_makes_mostly_deletions():
    eager = finish("eager", f"{BY_HEART} decode.blank_penalty=4")
    shy = finish("shy", f"{BY_HEART} decode.beam=2 decode.length_bonus=-9")
    dev = shy.metrics["dev"]
    errors = dev.substitutions + dev.deletions + dev.insertions
    assert f"{dev.deletions} of the {errors} errors" in findings(shy)["Mostly deletions"]
    assert "Mostly deletions" not in findings(eager)


@pytest.mark.parametrize(
    ("wer", "settings", "advice"),
    [
        (20, {"decode.blank_penalty": 0.5, "decode.length_bonus": 0}, "decode.blank_penalty=1.5"),
        (20, {"decode.length_bonus": -2}, "decode.length_bonus=1"),
        (20, {"decode.blank_penalty": 0, "decode.tune": ["blank_penalty"]}, "train.max_epochs"),
        (80, {"decode.blank_penalty": 0}, "train.max_epochs"),
    ],
)
def test_the_remedy_for_deletions_fits_the_model(wer, settings, advice):
    dev = {"wer": wer, "deletions": 30, "substitutions": 9, "insertions": 1}
    [finding] = diagnosis._mostly_deletions(dev, settings)
    assert f"`{advice}`" in finding.remedy


def test_a_test_set_of_another_kind_is_unlike_dev():
    words = ("old", "new", "red"), ("door", "hall", "room", "gate"), ("here", "open", "shut")
    lines = [f"the {a} {b} is {c}" for a in words[0] for b in words[1] for c in words[2]]
    backwards = [" ".join(line.split()[::-1]) for line in lines]
    held_out = lines[::4], lines[2::4]
    for name, test in (("alike", held_out[1]), ("unlike", backwards[2::4])):
        Path(name).mkdir()
        for split, text in (("train", lines[1::2] * 10), ("dev", held_out[0]), ("test", test)):
            Path(name, f"{split}.txt").write_text("\n".join(text))
    assert "prepare.dev" in findings(train("lm_lstm", "unlike", settings=LM))["Dev is unlike test"]
    assert "Dev is unlike test" not in findings(train("lm_lstm", "alike", settings=LM))


def test_what_training_lacks_is_counted_and_a_chosen_share_is_not():
    assert (
        "batch.max_seconds" in findings(finish("cut", "batch.max_seconds=1.5"))["Much was left out"]
    )
    assert "Much was left out" not in findings(finish("half", "prepare.train_share=0.5"))


@pytest.fixture(scope="module")
def from_table():
    """A run on a table with more columns, some noisy test audio, and lost training audio."""
    Path("table").mkdir()
    with open("table/rows.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "text", "speaker", "split", "<b>device</b>", "age", "ticket"])
        for number, (key, speaker, text, samples) in enumerate(spoken_rows(40)):
            split = ["train", "test", "train", "test", "dev"][number % 5]
            device = ["<script>phone", "headset"][number % 2]
            samples += noise(key, len(samples)) * (0.5 if number % 2 else 0.002)
            if split != "train" or number > 10:
                soundfile.write(f"table/{key}.wav", samples / 2, 16000)
            writer.writerow(
                [f"{key}.wav", text, speaker, split, device, f"{20 + number},5", f"T-{number}"]
            )
    return finish("table", BY_HEART.replace("=60", "=25"), corpus="table/rows.csv")


def test_rejected_rows_count_as_left_out(from_table):
    evidence = findings(from_table)["Much was left out"]
    assert "lacks 31% of its utterances: prepare rejected 5" in evidence and ".wav" in evidence


def test_errors_are_grouped_by_any_column_as_jiwer_counts_them(from_table):
    test = read_split(from_table.folder / "references", "test")
    heard = read_transcripts(from_table.folder / "test.hyp").texts
    by_device = table(from_table, "Test errors by &lt;b&gt;device&lt;/b&gt;")
    assert by_device.keys() == {"<script>phone", "headset"}
    for device, (rate, _, count, *_) in by_device.items():
        own = [u for u in test if u.columns["<b>device</b>"] == device]
        expected = 100 * jiwer.wer([u.text for u in own], [heard[u.id] for u in own])
        assert (float(rate), int(count)) == (pytest.approx(expected, abs=0.006), len(own))
    for title in ("speaker", "duration, s", "estimated SNR, dB", "age"):
        groups = table(from_table, f"Test errors by {title}")
        assert len(groups) > 1 and sum(int(row[2]) for row in groups.values()) == len(test)
    assert [*table(from_table, "Test errors by age")] == [
        f"{a}.5 to {a + 7}.5" for a in range(21, 52, 10)
    ]
    page = from_table.report.read_text()
    assert "<script" not in page and "by ticket" not in page


def test_words_are_grouped_by_whether_training_had_them(from_table):
    [data] = Path().glob("exp/rows/shared/prepare-*/data")
    taught = {word for u in read_split(data, "train") for word in u.text.split()}
    said = [word for u in read_split(data, "test") for word in u.text.split()]
    groups = table(from_table, "Test words, by how often training had them")
    assert groups["never"] == [str(sum(word not in taught for word in said)), "100.00"]
    assert sum(int(count) for count, _ in groups.values()) == len(said)


@pytest.mark.parametrize("snr", [5, 15, 30])
def test_the_snr_of_bursts_in_noise_is_found(snr):
    rng, seconds = np.random.default_rng(0), np.arange(64000) / 16000
    bursts = np.sqrt(2) * np.sin(2 * np.pi * 440 * seconds) * (seconds % 1 < 0.5)
    samples = 0.1 * (bursts + rng.normal(0, 10 ** (-snr / 20), len(seconds)))
    assert estimated_snr(samples.astype(np.float32), 16000) == pytest.approx(snr, abs=1.5)
