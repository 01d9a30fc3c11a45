import json
import shutil

import numpy as np
import pytest
import soundfile

from helpers import ROOT, stapes, write_kaldi
from stapes.corpus.catalog import find_source
from stapes.corpus.manifest import SPLITS, read_split

NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 32000)


def corpus(folder, speakers=10, each=2):
    rows = [
        (f"s{s}-{n}", f"s{s}", f"café {n}", NOISE) for s in range(speakers) for n in range(each)
    ]
    return write_kaldi(folder, rows)


def prepare(source, out, *options):
    assert stapes("prepare", "--source", source, "--out", out, *options) == 0
    splits = {split: read_split(out, split) for split in SPLITS}
    rejected = [json.loads(line) for line in (out / "rejected.jsonl").read_text().splitlines()]
    return splits, rejected


def speakers_of(splits):
    return [{utterance.speaker for utterance in utterances} for utterances in splits.values()]


def append(path, text):
    path.write_text(path.read_text() + text)


def test_a_source_without_splits_is_split_by_speaker_and_by_seed(tmp_path):
    source = corpus(tmp_path / "source")
    splits, _ = prepare(source, tmp_path / "a")
    assert [len(speakers) for speakers in speakers_of(splits)] == [8, 1, 1]
    assert len(set.union(*speakers_of(splits))) == 10
    assert prepare(source, tmp_path / "b")[0] == splits
    assert prepare(source, tmp_path / "c", "--set", "prepare.seed=2")[0] != splits
    shares = "prepare.dev_share=0.2 prepare.test_share=0.3"
    assert list(map(len, prepare(source, tmp_path / "d", "--set", shares)[0].values())) == [
        10,
        4,
        6,
    ]


def test_a_single_speaker_is_split_by_utterance(tmp_path):
    splits, _ = prepare(corpus(tmp_path / "source", speakers=1, each=20), tmp_path / "out")
    assert list(map(len, splits.values())) == [17, 1, 2]


def test_every_faulty_row_is_listed_and_the_rest_go_on(tmp_path):
    source = corpus(tmp_path / "source")
    (source / "wav/s0-0.wav").unlink()
    (source / "wav/s1-0.wav").write_bytes(b"")
    soundfile.write(source / "wav/s2-0.wav", NOISE * np.nan, 16000, "FLOAT")
    soundfile.write(source / "wav/s3-0.wav", NOISE[:5], 16000)
    append(source / "text", "s4-0 again\nunrecorded words\npiped words\n")
    append(source / "wav.scp", f"untranscribed wav/s5-0.wav\npiped touch {tmp_path}/ran |\n")

    splits, rejected = prepare(source, tmp_path / "out")
    reasons = {row["id"]: row["reason"] for row in rejected}
    expected = {
        "s0-0": "no such audio file",
        "s1-0": "cannot be read as audio",
        "s2-0": "NaN",
        "s3-0": "has only",
        "s4-0": "is also at",
        "unrecorded": "wav.scp has no line",
        "untranscribed": "text has no line",
        "piped": "none is run",
    }
    assert reasons.keys() == expected.keys()
    assert all(expected[key] in reasons[key] for key in expected)
    assert {row["id"]: row["where"] for row in rejected}["unrecorded"] == f"{source}/text:22"
    assert sum(map(len, splits.values())) + len(rejected) == 24
    assert not (tmp_path / "ran").exists()
    limit = "prepare.max_rejected_share=0.1"
    assert stapes("prepare", "--source", source, "--out", tmp_path / "out", "--set", limit) == 1


def test_segments_are_cut_clipped_or_rejected(tmp_path):
    source = corpus(tmp_path / "source", speakers=1, each=1)
    times = {"a": "0.5 1", "b": "1 2.005", "c": "0.25 -1", "d": "1 5.0", "e": "1 x"}
    (source / "segments").write_text("".join(f"{k} s0-0 {t}\n" for k, t in times.items()))
    (source / "text").write_text("a one\nb two\nc\nd four\ne five\n")
    splits, rejected = prepare(source, tmp_path / "out")
    kept = {u.id: (u.start, u.duration, u.text) for split in splits.values() for u in split}
    assert kept == {"a": (0.5, 0.5, "one"), "b": (1, 1, "two"), "c": (0.25, 1.75, "")}
    assert [row["id"] for row in rejected] == ["d", "e"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tables_saved_on_windows_read_the_same(tmp_path, encoding):
    source = corpus(tmp_path / "source")
    clean = prepare(source, tmp_path / "clean")
    for name in ("text", "wav.scp", "utt2spk"):
        text = (source / name).read_text("utf-8").replace("\n", "\r\n\r\n")
        (source / name).write_bytes(text.encode(encoding))
    assert prepare(source, tmp_path / "saved") == clean


def test_librispeech_subsets_become_their_splits(tmp_path):
    for speaker, subset in enumerate(("train-clean-100", "dev-clean", "test-clean")):
        chapter = tmp_path / "LibriSpeech" / subset / str(speaker) / "7"
        chapter.mkdir(parents=True)
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0000 IT'S HERE\n")
        soundfile.write(chapter / f"{speaker}-7-0000.flac", NOISE, 16000)
    shutil.copy(chapter / "2-7-0000.flac", chapter / "2-7-0001.flac")
    splits, rejected = prepare(tmp_path / "LibriSpeech", tmp_path / "out")
    assert speakers_of(splits) == [{"0"}, {"1"}, {"2"}]
    assert splits["dev"][0].text == "IT'S HERE"
    assert [row["id"] for row in rejected] == ["2-7-0001"]


def test_real_an4(real_data, tmp_path):
    splits, rejected = prepare(real_data / "an4", tmp_path)
    assert (len(splits["train"]) + len(splits["dev"]), len(splits["test"]), rejected) == (
        948,
        130,
        [],
    )
    assert sum(len(utterance.text.split()) for utterance in splits["test"]) == 773
    assert sum(map(len, speakers_of(splits))) == 84
    assert not any("<" in utterance.text for utterance in splits["train"])


def test_real_librispeech(real_data, tmp_path):
    splits, rejected = prepare(real_data / "LibriSpeech", tmp_path)
    assert (sum(map(len, splits.values())), rejected) == (237, [])
    assert sum(map(len, speakers_of(splits))) == 6


def test_the_embedded_test_voices_and_sentences_are_unseen():
    entries = find_source("embedded").read()
    narrated = find_source("embedded-voice").read()
    assert len({entry.speaker for entry in entries}) >= 20
    assert len({entry.text for entry in entries + narrated}) == len(entries + narrated)
    voices = [{entry.speaker for entry in entries if entry.split == split} for split in SPLITS]
    assert sum(map(len, voices)) == len(set.union(*voices))
    assert sum(path.stat().st_size for path in (ROOT / "data").rglob("*")) < 8e6


@pytest.mark.parametrize(
    ("source", "message"), [("an5", "Did you mean 'an4'"), (ROOT / "docs", "Name one of these")]
)
def test_a_missing_or_unknown_corpus_is_explained(tmp_path, capsys, source, message):
    assert stapes("prepare", "--source", source, "--out", tmp_path) == 1
    assert message in capsys.readouterr().err


def test_a_broken_test_set_is_never_replaced_with_training_utterances(tmp_path, capsys):
    corpus(tmp_path / "source/train")
    test = write_kaldi(tmp_path / "source/test", [("held", "out", "words", NOISE)])
    for broken, message in (("wav/held.wav", "1 test utterances"), ("wav.scp", "test/wav.scp")):
        (test / broken).unlink()
        assert stapes("prepare", "--source", test.parent, "--out", tmp_path / "out") == 1
        assert message in capsys.readouterr().err


def test_someone_elses_manifests_are_not_overwritten(tmp_path):
    (tmp_path / "train.jsonl").write_text("mine")
    assert stapes("prepare", "--source", corpus(tmp_path / "source"), "--out", tmp_path) == 1
    assert (tmp_path / "train.jsonl").read_text() == "mine"
