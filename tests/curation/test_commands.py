"""`segment`, `label` and `audit` as users run them, and what `prepare` makes of their output."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
import soundfile

from helpers import blocks, by_id, files_in, prepare, spoken_rows, stapes, write_kaldi
from stapes.audio.reading import read_clip
from stapes.corpus.manifest import read_split, read_summary
from stapes.curation.hearing import Hearings
from stapes.curation.labelling import fate_of
from stapes.io.files import read_json, read_json_lines, write_json_lines
from stapes.recognition.transcript import Segment, Word


@pytest.fixture(scope="module")
def learnt(prepared):
    """The utterances that `trained` knows by heart."""
    return list(read_split(prepared.data, "train"))


@pytest.fixture
def recordings(learnt, tmp_path):
    """Two recordings of six commands each, with their transcripts."""
    (folder := tmp_path / "recordings").mkdir()
    for name, own in (("a talk", learnt[:6]), ("b", learnt[6:12])):
        clips = [part for u in own for part in (read_clip(u.clip)[0], np.zeros(16000))]
        soundfile.write(folder / f"{name}.flac", np.concatenate(clips), 16000)
        (folder / f"{name}.txt").write_text("".join(f"{u.text.capitalize()}.\n" for u in own))
    return folder


@pytest.fixture
def heard(monkeypatch):
    """The names of the recordings that get transcribed."""
    names, rows = [], Hearings._rows
    monkeypatch.setattr(Hearings, "_rows", lambda self, f: names.append(f.stem) or rows(self, f))
    return names


def curate(command, trained, source, out, *options):
    return stapes(command, "--model", trained / "model", "--source", source, "--out", out, *options)


def test_segments_are_a_corpus_and_all_else_is_accounted_for(trained, learnt, recordings, tmp_path):
    lines = (recordings / "b.txt").read_text().splitlines()
    unspoken = "This heading was never read aloud."
    (recordings / "b.txt").write_text("\r\n".join([unspoken, *lines[:2], *lines[3:]]), "utf-16")
    assert curate("segment", trained, recordings, tmp_path / "out") == 0
    shutil.move(recordings, tmp_path / "moved/recordings")
    out = shutil.move(tmp_path / "out", tmp_path / "moved/out")
    splits, rejected = prepare(out / "segments.jsonl", tmp_path / "data")
    assert not rejected and not read_summary(tmp_path / "data")["unread"]
    starts = {
        (name, f"{u.text.capitalize()}."): sum(each.duration + 1 for each in own[:place])
        for name, own in (("a_talk", learnt[:6]), ("b", learnt[6:12]))
        for place, u in enumerate(own)
    }
    whole = [u for u in by_id(splits).values() if (u.speaker, u.text) in starts]
    assert len(whole) >= 8 and lines[2] not in [u.text for u in whole if u.speaker == "b"]
    assert all(abs(u.start - starts[u.speaker, u.text]) < 0.4 for u in whole)
    summary, account = read_json(out / "summary.json"), read_json_lines(out / "account.jsonl")
    assert sum(summary["seconds"].values()) == pytest.approx(
        sum(u.duration + 1 for u in learnt[:12]), abs=0.01
    )
    texts = [
        file.read_text("utf-16" if file.stem == "b" else None) for file in out.glob("../*/*.txt")
    ]
    assert sum(summary["words"].values()) == len(" ".join(texts).split())
    assert any(unspoken in row["text"] and row["fate"] != "kept" for row in account)


def test_only_new_audio_is_transcribed_and_shards_give_the_same(
    trained, recordings, tmp_path, heard
):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    later = shutil.move(recordings / "b.flac", tmp_path)
    assert curate("segment", trained, recordings, whole) == 0
    shutil.move(later, recordings)
    (recordings / "a talk.txt").write_text((recordings / "a talk.txt").read_text().upper())
    assert curate("segment", trained, recordings, whole) == 0
    assert heard == ["a talk", "b"]
    assert read_json_lines(whole / "segments.jsonl")[0]["text"].isupper()
    for options in (["--shard=2/2"], ["--shard=1/2"], []):
        assert not (parts / "segments.jsonl").exists()
        assert curate("segment", trained, recordings, parts, *options) == 0
    assert heard[2:] == ["b", "a talk"]
    damaged = next(parts.glob("heard/*.jsonl"))
    damaged.write_text(damaged.read_text().partition("\n")[0] + "\n")
    assert curate("segment", trained, recordings, parts) == 0 and len(heard) == 5
    results = [{k: v for k, v in files_in(f).items() if "/." not in k} for f in (whole, parts)]
    assert results[0] == results[1]
    assert curate("segment", trained, recordings, parts, "--set=decode.beam=1") == 0
    assert len(heard) == 7


def test_a_namesake_renames_no_utterance_and_a_teachers_name_has_no_path(
    trained, recordings, tmp_path
):
    teacher = shutil.copytree(trained / "model", tmp_path / "ann/teacher")
    source, outcomes = tmp_path / "speakers", []
    for speaker in ("ann", "bob"):
        (source / speaker).mkdir(parents=True)
        shutil.copy(recordings / "b.flac", source / speaker)
        assert (
            stapes("label", "--model", teacher, "--source", source, "--out", tmp_path / "out") == 0
        )
        outcomes.append(read_json_lines(tmp_path / "out/segments.jsonl"))
    first, both = outcomes
    assert both[: len(first)] == first and len({row["id"] for row in both}) == 2 * len(first)
    assert first[0]["labelled_by_model"] == "teacher"


def test_subtitles_serve_as_a_loose_transcript(trained, recordings, tmp_path):
    assert curate("segment", trained, recordings / "b.flac", tmp_path / "plain") == 0
    cues = (recordings / "b.txt").read_text().splitlines()
    (recordings / "b.txt").unlink()
    wrong_times = "1\n00:09:00,000 --> 00:09:01,000\n"
    (recordings / "b.en.SRT").write_text("".join(f"{wrong_times}<i>{cue}</i>\n\n" for cue in cues))
    assert curate("segment", trained, recordings / "b.flac", tmp_path / "cues") == 0
    (recordings / "b.txt").write_text("".join(f"[00:01:02] ANN: {cue}\n" for cue in cues))
    assert curate("segment", trained, recordings / "b.flac", tmp_path / "named") == 0
    outs = "plain", "cues", "named"
    assert len({(tmp_path / name / "segments.jsonl").read_text() for name in outs}) == 1


def test_a_bad_recording_costs_only_itself_and_edits_are_not_lost(
    trained, recordings, tmp_path, capsys
):
    (recordings / "b.txt").rename(recordings / "c.txt")
    (recordings / "c.wav").write_text("no audio")
    out = tmp_path / "out"
    assert curate("segment", trained, recordings, out) == 1
    printed = capsys.readouterr().err
    assert "left to `label`: b.flac" in printed
    assert "c.wav" in printed and "1 of 2 recordings" in printed
    assert {row["speaker"] for row in read_json_lines(out / "segments.jsonl")} == {"a_talk"}
    (out / "segments.jsonl").write_text("my own")
    assert curate("segment", trained, recordings / "a talk.flac", out) == 1
    assert (out / "segments.jsonl").read_text() == "my own"
    (recordings / "a talk.txt").write_text("Quixotic zebras vex jumpy wizards.")
    assert curate("segment", trained, recordings / "a talk.flac", out, "--overwrite") == 1
    assert "nothing could be kept" in capsys.readouterr().err


def test_model_labels_are_marked_and_never_held_out(trained, recordings, tmp_path, capsys):
    assert (
        curate("label", trained, recordings, tmp_path / "all", "--set=label.min_confidence=0") == 0
    )
    account = read_json_lines(tmp_path / "all/account.jsonl")
    confidences = sorted(row["confidence"] for row in account if row["fate"] == "kept")
    count = len(confidences)
    assert count >= 12
    threshold = f"--set=label.min_confidence={confidences[4]}"
    assert curate("label", trained, recordings, tmp_path / "sure", threshold) == 0
    assert read_json(tmp_path / "sure/summary.json")["utterances"] == count - 4
    labelled = read_json_lines(manifest := tmp_path / "all/segments.jsonl")
    assert all(row["labelled_by_model"].endswith("/model") for row in labelled)

    assert stapes("prepare", "--source", manifest, "--out", tmp_path / "alone") == 1
    assert "cannot be model-labelled" in capsys.readouterr().err
    assert stapes("evaluate", "--model", trained / "model", "--source", manifest) == 1
    assert "is model-labelled" in capsys.readouterr().err
    for split, first in (("dev", 1), ("test", 2)):
        write_kaldi(tmp_path / "checked" / split, spoken_rows(3, first))
    settings = f"prepare.also.teacher={manifest}"
    splits, _ = prepare(tmp_path / "checked", tmp_path / "with", settings)
    assert [sum(bool(u.labelled_by_model) for u in own) for own in splits.values()] == [count, 0, 0]
    assert read_summary(tmp_path / "with")["findings"]["model_labelled"]["count"] == count
    assert "are model-labelled" in (tmp_path / "with/check.html").read_text()

    for form in ("kaldi", "wenet", "nemo"):
        assert (
            stapes("write", "--data", tmp_path / "with", "--format", form, "--out", tmp_path / form)
            == 0
        )
        again, _ = prepare(tmp_path / form, tmp_path / f"{form}-again")
        assert [u.labelled_by_model for u in again["train"]] == [
            labelled[0]["labelled_by_model"]
        ] * count

    checked = [row | {"labelled_by_model": "no"} for row in labelled[:3]]
    write_json_lines(mixed := tmp_path / "all/mixed.jsonl", checked + labelled[3:])
    splits, _ = prepare(mixed, tmp_path / "mixed")
    assert {u.id for u in splits["dev"] + splits["test"]} < {row["id"] for row in checked}
    write_json_lines(
        mixed, [*labelled[:-1], labelled[-1] | {"split": "test", "labelled_by_model": True}]
    )
    assert stapes("prepare", "--source", mixed, "--out", tmp_path / "mixed") == 1


@pytest.mark.parametrize(
    ("text", "seconds", "confidence", "fate"),
    [
        ("No, no, no, I said the other one.", 3, 0.9, "kept"),
        ("one one one one five", 3, 0.9, "kept"),
        ("I said the other one.", 2, 0.3, "low confidence"),
        ("and then he went to the to the to the to the", 5, 0.99, "loop"),
        ("Oh, oh, oh, oh, oh, oh, oh!", 3, 0.99, "loop"),
        ("Thanks for watching!", 12, 0.99, "invented"),
        ("Subtitles by the community of volunteers", 1, 0.99, "invented"),
        ("(upbeat music)", 3, 0.99, "no words"),
        ("(music) thank you all for coming (applause)", 3, 0.99, "kept"),
        ("", 3, 1, "no words"),
    ],
)
def test_the_teachers_filters(text, seconds, confidence, fate):
    piece = Segment(text, 0, seconds, [Word(word, 0, 0, confidence) for word in text.split()])
    assert fate_of(piece, "en", 0.4) == fate


@pytest.fixture
def spoilt(learnt, tmp_path):
    """A corpus, and the true texts of its three wrong labels. Case and punctuation are no fault."""
    labels = {u.id: f"{u.text.capitalize()}." for u in learnt}
    first, second, third = sorted(learnt, key=lambda u: -len(u.text))[:3]
    other = next(u for u in learnt if not {*u.text.split()[1:]} & {*first.text.split()} - {"the"})
    labels[first.id], labels[second.id] = other.text, second.text.rsplit(maxsplit=2)[0]
    labels[third.id] = f"{third.text.rsplit(maxsplit=1)[0]} <b>zebra"
    rows = ({"id": u.id, "audio": u.audio, "text": labels[u.id]} for u in learnt)
    write_json_lines(tmp_path / "corpus.jsonl", rows)
    return tmp_path / "corpus.jsonl", {u.id: u.text for u in (first, second, third)}


def test_an_audit_ranks_the_wrong_labels_first(trained, learnt, spoilt, tmp_path):
    corpus, truth = spoilt
    for _ in range(2):
        assert curate("audit", trained, corpus, tmp_path / "audit") == 0
    rows = read_json_lines(tmp_path / "audit/audit.jsonl")
    assert {row["id"]: row["hypothesis"] for row in rows[:3]} == truth
    assert len(rows) == len(learnt) and not any(row["doubt"] for row in rows[3:])
    page = (tmp_path / "audit/audit.html").read_text()
    assert "<mark>&lt;b&gt;zebra</mark>" in page and "<b>" not in page
    clip = re.findall('<audio [^>]*src="(.*?)"', page)[0]
    duration = soundfile.info(tmp_path / "audit" / clip).duration
    assert duration == next(u.duration for u in learnt if u.id == rows[0]["id"])


def test_prepare_applies_corrections_and_refuses_stale_ones(spoilt, tmp_path, capsys):
    corpus, truth = spoilt
    labels, (fixed, removed, _) = {row["id"]: row["text"] for row in read_json_lines(corpus)}, truth
    fix = {"version": 1, "id": fixed, "was": labels[fixed], "text": truth[fixed]}
    write_json_lines(file := tmp_path / "fixes.txt", [fix, {"id": removed, "remove": True}])
    splits, rejected = prepare(corpus, tmp_path / "data", f"prepare.corrections={file}")
    assert by_id(splits)[fixed].text == truth[fixed]
    assert [(row["id"], "line 2" in row["reason"]) for row in rejected] == [(removed, True)]
    for change, message in (
        ({"was": "other words"}, "has changed since"),
        ({"id": "nobody"}, "has 0 utterances called 'nobody'"),
        ({"remove": True}, "needs either a text or remove"),
        ({"version": 2}, "Upgrade Stapes"),
    ):
        file.write_text(json.dumps(fix | change))
        options = "--source", corpus, "--out", tmp_path / "data"
        assert stapes("prepare", *options, f"--set=prepare.corrections={file}") == 1
        assert re.search(rf"fixes.txt:1: .*{message}", capsys.readouterr().err)


def test_the_manuals_commands_run(trained, recordings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(recordings, "unlabelled")
    lines = "".join(blocks("curating.md", "sh")).splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("stapes")]
    for command in commands:
        command[command.index("--model") + 1] = trained / "model"
        assert stapes(*command) == 0
    assert {command[0] for command in commands} == {"segment", "label", "audit"}
