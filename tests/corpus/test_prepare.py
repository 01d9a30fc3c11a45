import shlex
import shutil

import numpy as np
import pytest
import soundfile

from helpers import ROOT, by_id, noise, prepare, stapes, write_kaldi
from stapes.audio.reading import read_clip
from stapes.corpus.catalog import find_source
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import read_summary

NOISE = noise("any")


def corpus(folder, speakers=10, each=2):
    rows = [
        (f"s{s}-{n}", f"s{s}", f"café {n}", noise((s, n)))
        for s in range(speakers)
        for n in range(each)
    ]
    return write_kaldi(folder, rows)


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
    assert prepare(source, tmp_path / "c", "prepare.seed=2")[0] != splits
    shares = "prepare.dev_share=0.2 prepare.test_share=0.3"
    assert list(map(len, prepare(source, tmp_path / "d", shares)[0].values())) == [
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
    whole = (source / "wav/s6-0.wav").read_bytes()
    (source / "wav/s6-0.wav").write_bytes(whole[: len(whole) // 2])
    soundfile.write(source / "wav/s7-0.wav", 0 * NOISE + 0.1, 16000)
    soundfile.write(source / "wav/s8-0.wav", np.sin(np.arange(9000) / 9).clip(-0.7, 0.7), 16000)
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
        "s6-0": "is truncated",
        "s7-0": "is silent",
        "s8-0": "samples are clipped",
        "unrecorded": "wav.scp has no line",
        "untranscribed": "text has no line",
        "piped": "prepare.allow_pipes=true",
    }
    assert reasons.keys() == expected.keys()
    assert all(expected[key] in reasons[key] for key in expected)
    assert {row["id"]: row["where"] for row in rejected}["unrecorded"] == f"{source}/text:22"
    assert sum(map(len, splits.values())) + len(rejected) == 24
    assert not (tmp_path / "ran").exists()
    limit = "prepare.max_rejected_share=0.1"
    assert stapes("prepare", "--source", source, "--out", tmp_path / "out", "--set", limit) == 1


def test_segments_are_cut_clipped_or_rejected(tmp_path):
    times = {"a": "0.5 1", "b": "1 2.005", "c": "0.25 -1", "d": "1 5.0", "e": "1 x"}
    source = write_kaldi(tmp_path / "source", [(key, "s", "words", noise(key)) for key in times])
    (source / "segments").write_text("".join(f"{k} {k} {t}\n" for k, t in times.items()))
    splits, rejected = prepare(source, tmp_path / "out")
    kept = {u.id: (u.start, u.duration) for split in splits.values() for u in split}
    assert kept == {"a": (0.5, 0.5), "b": (1, 1), "c": (0.25, 1.75)}
    assert [row["id"] for row in rejected] == ["d", "e"]
    assert read_summary(tmp_path / "out")["findings"]["shortened"] == {
        "count": 1,
        "examples": ["b: by 0.005 s"],
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tables_saved_on_windows_read_the_same(tmp_path, encoding):
    source = corpus(tmp_path / "source")
    clean = prepare(source, tmp_path / "clean")
    for name in ("text", "wav.scp", "utt2spk"):
        text = (source / name).read_text("utf-8").replace("\n", "\r\n\r\n")
        (source / name).write_bytes(text.encode(encoding))
    assert prepare(source, tmp_path / "saved") == clean
    for name in ("clean", "saved"):
        assert stapes("vocab", "--data", tmp_path / name, "--out", tmp_path / name / "v") == 0
    assert len({(tmp_path / name / "v/tokens.txt").read_text() for name in ("clean", "saved")}) == 1


def test_librispeech_subsets_become_their_splits(tmp_path):
    for speaker, subset in enumerate(("train-clean-100", "dev-clean", "test-clean")):
        chapter = tmp_path / "LibriSpeech" / subset / str(speaker) / "7"
        chapter.mkdir(parents=True)
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0000 IT'S HERE\n")
        soundfile.write(chapter / f"{speaker}-7-0000.flac", noise(speaker), 16000)
    shutil.copy(chapter / "2-7-0000.flac", chapter / "2-7-0001.flac")
    splits, rejected = prepare(
        tmp_path / "LibriSpeech", tmp_path / "out", "prepare.max_rejected_share=0.5"
    )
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
    ("source", "message"), [("an5", "Did you mean 'an4'"), (ROOT / "workflow", "Name one of these")]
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


@pytest.mark.parametrize("placeholder", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_pipe_with_a_placeholder_length_gives_the_plain_files_samples(tmp_path, placeholder):
    source = write_kaldi(tmp_path / "source", [("r", "s", "", NOISE)])
    (source / "segments").write_text("a r 0 0.5\nb r 0.5 1.25\nc r 1.25 2\n")
    (source / "text").write_text("a one\nb two\nc three\n")
    plain = by_id(prepare(source, tmp_path / "plain")[0])
    content = bytearray((source / "wav/r.wav").read_bytes())
    content[4:8] = content[40:44] = placeholder.to_bytes(4, "little")
    (tmp_path / "streamed").write_bytes(content)
    (source / "wav.scp").write_text(f"r echo >> {tmp_path}/runs; cat {tmp_path}/streamed |\n")

    assert stapes("prepare", "--source", source, "--out", tmp_path / "refused") == 1
    assert not (tmp_path / "runs").exists()
    piped = by_id(prepare(source, tmp_path / "piped", "prepare.allow_pipes=true")[0])
    assert (tmp_path / "runs").read_text() == "\n"  # once, for all three segments
    for key in "abc":
        np.testing.assert_array_equal(read_clip(piped[key].clip)[0], read_clip(plain[key].clip)[0])


def test_a_pipe_that_fails_is_rejected_with_its_status_and_its_words(tmp_path):
    source = corpus(tmp_path / "source")
    halfway = (
        f"(head -c 30000 {shlex.quote(str(source))}/wav/s0-0.wav; echo oops >&2; exit 1) | cat"
    )
    append(source / "wav.scp", f"missing no-such-program x |\nhalf {halfway} |\n")
    append(source / "text", "missing a\nhalf b\n")
    _, (missing, half) = prepare(source, tmp_path / "out", "prepare.allow_pipes=true")
    assert "`no-such-program x` exited with status 127" in missing["reason"]
    assert f"`{halfway}` exited with status 1, and said: oops" in half["reason"]
    assert not (tmp_path / "out/audio").exists()


def test_overlap_and_unseen_characters_are_reported(tmp_path, capsys):
    corpus(tmp_path / "source/train")
    write_kaldi(tmp_path / "source/test", [("twin", "s1", "café Ω", noise((3, 1)))])
    splits, [rejection] = prepare(tmp_path / "source", tmp_path / "out")
    assert [u.id for u in splits["test"]] == ["twin"] and rejection["id"] == "s3-1"
    told = capsys.readouterr().err
    assert "same audio as twin, which is held out" in told and "twin: Ω" in told
    page = (tmp_path / "out/check.html").read_text()
    assert f"{tmp_path}/source/train/text:8" in page and "twin: Ω" in page


def test_repeated_audio_is_reported_and_never_held_out(tmp_path):
    rows = [(f"u{n}", "s", "a", noise(min(n, 2))) for n in range(12)]
    splits, _ = prepare(write_kaldi(tmp_path / "source", rows), tmp_path)
    assert {u.id for u in splits["dev"] + splits["test"]} == {"u0", "u1"}
    assert read_summary(tmp_path)["findings"]["repeated"]["count"] == 9


def test_quiet_ends_are_trimmed(tmp_path):
    rows = [
        (f"u{n}", "s", "a", np.r_[noise(n, 8000) / 300, noise(n), np.zeros(16000)])
        for n in range(3)
    ]
    source = write_kaldi(tmp_path / "source", rows)
    for decibels, span in ((30, (0.45, 2.1)), (60, (0, 2.55))):
        splits, _ = prepare(source, tmp_path / "out", f"prepare.trim_db={decibels}")
        assert {(u.start, u.duration) for u in by_id(splits).values()} == {span}


def test_stated_durations_spare_the_audio(tmp_path):
    source = corpus(tmp_path / "source")
    keys = [line.split()[0] for line in (source / "text").read_text().splitlines()]
    (source / "utt2dur").write_text("".join(f"{key} 1.5\n" for key in keys[1:]))
    (source / "wav/s1-0.wav").write_text("not audio")
    (source / "wav/s2-0.wav").unlink()
    splits, rejected = prepare(source, tmp_path / "out", "prepare.trust_durations=true")
    assert [row["id"] for row in rejected] == ["s2-0"]
    assert (by_id(splits)["s1-0"].duration, by_id(splits)["s0-0"].duration) == (1.5, 2)


def test_one_check_finds_what_the_recipe_cannot_use(tmp_path, capsys):
    rows = [(f"u{n}", "s", "a b", noise(n)) for n in range(20)]
    # At speed 1.1, 0.19 s is 17 frames and 0.18 s is 16: three encoder frames, and two.
    rows += [(key, "s", "a a", noise(key, n)) for key, n in (("fits", 3040), ("crowded", 2880))]
    write_kaldi(tmp_path / "source/train", rows)
    for split in ("dev", "test"):
        write_kaldi(tmp_path / "source" / split, [(split, split, "b ab", noise(split))])
    soundfile.write(tmp_path / "source/train/wav/u0.wav", noise("low"), 8000)
    (tmp_path / "source/train/wav/u1.wav").unlink()
    options = ("--source", tmp_path / "source", "--out", tmp_path / "page.html")
    assert stapes("check", *options, "--set", "vocab.type=word model.encoder.subsampling=8") == 0
    told, page = capsys.readouterr().err, (tmp_path / "page.html").read_text()
    for finding in (
        "crowded: its tokens need 17 frames, and it has 16 at speed 1.1",
        "u0: from 8000 Hz",
        "u1.wav: no such",
    ):
        assert finding in told and finding in page
    assert "1 utterances are left out" in told and "dev: b <unk>" in told


def test_markup_in_a_corpus_stays_text_on_the_page(tmp_path):
    source = corpus(tmp_path / "source")
    append(source / "text", "<script>alert(1)</script> <img src=x>\n")
    prepare(source, tmp_path / "out")
    page = (tmp_path / "out/check.html").read_text()
    assert "&lt;script&gt;alert" in page and "<script" not in page


def test_a_test_set_is_whole_unless_the_user_allows_less(tmp_path, capsys):
    corpus(source := tmp_path / "source/train")
    for name in ("test_near", "test_far"):
        rows = [(f"{name}{n}", name, "café", noise((name, n))) for n in range(5)]
        write_kaldi(source.parent / name, rows)
    append(source.parent / "test_near/text", "test_near0 café\n")
    assert [row["kind"] for row in prepare(source.parent, tmp_path / "out")[1]] == ["repeat"]

    (source.parent / "test_far/wav/test_far0.wav").unlink()
    assert stapes("prepare", "--source", source.parent, "--out", tmp_path / "out") == 1
    assert "1 test utterances were rejected, and 9 kept" in capsys.readouterr().err
    assert not (tmp_path / "out/corpus.json").exists()

    prepare(source.parent, tmp_path / "out", "prepare.max_rejected_share=0.1")
    test = read_summary(tmp_path / "out")["splits"]["test"]
    assert (test["utterances"], test["rejected"]) == (9, 1)
    assert test["subsets"] == {
        "test_far": {"utterances": 4, "rejected": 1},
        "test_near": {"utterances": 5, "rejected": 0},
    }


@pytest.fixture
def partly_labelled(tmp_path):
    rows = [(f"u{n}", "s", "words", noise(n)) for n in range(8)]
    rows += [("blank", "s", "", NOISE), ("marks", "s", "???", noise("marks"))]
    rows += [("silent", "s", "", 0 * NOISE), ("room", "s", "", NOISE / 200)]
    source = write_kaldi(tmp_path / "source", rows)
    (source / "utt2dur").write_text("".join(f"{row[0]} 1.99\n" for row in rows))
    return source


@pytest.mark.parametrize(
    ("setting", "left_out"),
    [
        ("", ["blank"]),
        ("prepare.trust_durations=true", ["blank"]),
        ("prepare.text.punctuation=remove", ["blank", "marks"]),
        ("prepare.blank_means_silence=true", []),
        ("prepare.untranscribed=true", []),
    ],
)
def test_speech_with_a_blank_transcript_is_not_trained_as_silence(
    partly_labelled, tmp_path, setting, left_out
):
    _, rejected = prepare(partly_labelled, tmp_path / "out", setting)
    assert [row["id"] for row in rejected] == left_out
    assert all("prepare.blank_means_silence" in row["reason"] for row in rejected)


def test_a_blank_test_row_is_scored_only_where_its_format_means_no_words(tmp_path, capsys):
    corpus(tmp_path / "kaldi/train")
    write_kaldi(tmp_path / "kaldi/test", [("said", "s", "café", NOISE), ("no", "s", "", noise(0))])
    splits, rejected = prepare(tmp_path / "kaldi", tmp_path / "out")
    assert [u.text for u in splits["test"]] == ["café", ""] and not rejected

    rows = (f"{u.audio},{u.text},{split}\n" for split in splits for u in splits[split])
    (table := tmp_path / "list.csv").write_text("audio,text,split\n" + "".join(rows), "utf-8")
    assert stapes("prepare", "--source", table, "--out", tmp_path / "out") == 1
    assert "no: its transcript is blank" in capsys.readouterr().err


def test_a_recogniser_refuses_rows_that_were_kept_untranscribed(partly_labelled, tmp_path, capsys):
    options = ("--source", partly_labelled, "--out", tmp_path / "page.html")
    assert stapes("check", *options, "--set", "prepare.untranscribed=true") == 1
    assert "Unset prepare.untranscribed" in capsys.readouterr().err


def test_speech_that_has_only_translations_is_kept(tmp_path):
    source = write_kaldi(tmp_path / "source", [(f"u{n}", "s", "", noise(n)) for n in range(3)])
    (source / "translation").write_text("u0 null\nu1 eins\nu2 zwei\n")
    assert not prepare(source, tmp_path / "out")[1]


def test_a_duration_in_whole_seconds_is_not_trusted(tmp_path):
    source = write_kaldi(tmp_path / "in", [(f"u{n}", "s", "a", noise(n, 24000)) for n in range(3)])
    (source / "utt2dur").write_text("u0 1\nu1 1\nu2 2\n")
    splits, _ = prepare(source, tmp_path / "out", "prepare.trust_durations=true")
    assert [u.duration for u in by_id(splits).values()] == [1.5] * 3
