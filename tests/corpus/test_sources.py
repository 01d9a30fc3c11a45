"""Nothing in a source is dropped, mixed or guessed at without a word."""

import json
import os
import shlex
from collections import Counter

import numpy as np
import pytest
import soundfile

from helpers import by_id, noise, prepare, stapes, write_kaldi
from stapes.audio.reading import read_clip
from stapes.corpus.catalog import find_source
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry
from stapes.corpus.transcripts import read_named_texts
from stapes.errors import StapesError
from stapes.io.text_files import raw_lines


def save(path, samples=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise(path, 1600) if samples is None else samples, 16000)
    return path


def write(path, rows, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode(encoding))
    return path


def listed(folder, names):
    for name in names:
        save(folder / name)
    return [{"audio": name, "text": f"café {name}"} for name in names]


def survey(path, **settings):
    """The entries, the rejections, and the causes of what was not read, by its place."""
    reading = find_source(str(path)).survey(PrepareSettings(**settings))
    root = path if path.is_dir() else path.parent
    return (
        [row for row in reading.rows if isinstance(row, Entry)],
        [row for row in reading.rows if not isinstance(row, Entry)],
        {os.path.relpath(unread.where, root): unread.reason for unread in reading.unread},
    )


@pytest.mark.parametrize("folder", ["", "site"])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("b.jsonl", "b.jsonl:1: not UTF-8"),
        ("b.csv", "b.csv:2: not UTF-8"),
        ("b.json", "b.json:1: not valid JSON"),
        ("b.jsonl.gz", "b.jsonl.gz: is damaged"),
    ],
)
def test_a_broken_listing_beside_a_good_one_is_refused(tmp_path, folder, name, message):
    write(tmp_path / (folder and "first") / "a.jsonl", listed(tmp_path, ["1.wav"]))
    content = {
        "b.jsonl": '{"audio": "2.wav", "text": "café"}',
        "b.csv": "audio,text\n2.wav,café",
        "b.json": '[{"audio": "2.wav", "text": "tea"},]',
        "b.jsonl.gz": "\x1f\x8b\x08",
    }
    write(tmp_path / folder / name, [content[name]], "latin-1")
    with pytest.raises(StapesError, match=message):
        survey(tmp_path)


def test_files_folders_and_columns_that_were_not_read_are_named_with_the_cause(tmp_path):
    listed(tmp_path, ["clips/1.wav", "clips/2.wav", *(f"later/{n}.wav" for n in range(21))])
    write(tmp_path / "a.csv", ["clips/2.wav,first,x", "audio,text,mood", "clips/1.wav,hi,glad"])
    write(tmp_path / "b.csv", ["clips/2.wav,no header"])
    write(tmp_path / "c.jsonl", [{"clip": "clips/2.wav", "gloss": "other names"}])
    write(tmp_path / "d.jsonl", ["{'audio': 'clips/2.wav', 'text': 'from Python'}"])
    write(tmp_path / "more/e.csv", ["audio,text", "../clips/2.wav,further down"])
    write(tmp_path / "speakers.csv", ["nom,âge"], "cp1252")
    for name in ("f.xlsx", "g.zip", "h.TextGrid", "README.txt", "run.sh", ".hidden.csv"):
        write(tmp_path / name, ["x"])
    write(tmp_path / "config.json", [{"rate": 16000}])
    entries, rejected, unread = survey(tmp_path)
    expected = {
        "a.csv": "the column 'mood'",
        "a.csv:1": "above the header",
        "b.csv": "no header",
        "c.jsonl": "its keys ('clip', 'gloss')",
        "d.jsonl": "not valid JSON",
        "more/e.csv": "none of the sets",
        "speakers.csv": "not UTF-8",
        "f.xlsx": "workbook",
        "g.zip": "archive",
        "h.TextGrid": "came from other files",
        "clips/2.wav": "no row",
        "later": "21 files",
    }
    assert len(entries) == 1 and not rejected and unread.keys() == expected.keys()
    assert [name for name, cause in expected.items() if cause not in unread[name]] == []


def test_json_lines_under_a_comment_are_read(tmp_path):
    write(tmp_path / "a.jsonl", ["# exported today", *listed(tmp_path, ["1.wav"])])
    [_], [comment], unread = survey(tmp_path)
    assert comment.where.endswith("a.jsonl:1") and not unread


def test_a_text_corpus_names_the_files_that_it_does_not_take(tmp_path):
    for name in ("a.txt", "b.md", "c.tgt", "LICENSE"):
        write(tmp_path / name, ["a sentence"])
    assert survey(tmp_path)[2].keys() == {"b.md", "c.tgt"}


def test_a_recording_with_no_segment_is_named(tmp_path):
    folder = write_kaldi(tmp_path / "data", [(key, "s", "a", noise(key)) for key in "ab"])
    write(folder / "segments", ["u a 0 1"])
    write(folder / "text", ["u words"])
    assert survey(folder)[2].keys() == {"wav.scp:2", "wav/b.wav"}


@pytest.mark.parametrize(
    ("here", "folders", "kept"),
    [
        ("wav", ["/no/old/wav", "/no/old/other_site"], [0]),
        ("wav", ["C:\\old\\other_site", "C:\\old\\wav"], [1]),
        ("a/wav", ["/no/old/a/wav", "/no/old/b/wav"], [0]),
        ("wav", ["/no/old/a/wav", "/no/old/b/wav"], []),
        ("wav", ["wav", "/no/old/b/wav"], [0]),
        (".", ["/no/old/source", "/no/old/other_site"], [0]),
        (".", ["/no/old/renamed"], [0]),
        ("wav", ["/no/old/other_site"], []),
    ],
)
def test_a_moved_path_is_followed_only_where_it_can_mean_one_file(tmp_path, here, folders, kept):
    audio = save(tmp_path / "source" / here / "1.wav")
    for number, folder in enumerate(folders):  # each in a listing of its own
        rows = ["id,audio,text", f"{number},{folder}/1.wav,words {number}"]
        write(tmp_path / f"source/part{number}.csv", rows)
    entries, rejected, _ = survey(tmp_path / "source")
    assert [int(entry.id) for entry in entries if entry.audio == str(audio)] == kept
    assert len(entries) + len(rejected) == len(folders)


def test_a_listing_whose_audio_was_not_copied_does_not_get_anothers(tmp_path):
    write(tmp_path / "train.jsonl", listed(tmp_path, ["wav/1.wav"]))
    save(tmp_path / "wav/2.wav")
    write(tmp_path / "test/a.csv", ["audio,text", "wav/1.wav,other words", "wav/2.wav,its own"])
    entries, [rejection], _ = survey(tmp_path)
    assert [entry.text for entry in entries] == ["café wav/1.wav", "its own"]
    assert rejection.split == "test" and "train.jsonl:1" in rejection.reason


def test_folders_that_were_merged_are_followed(tmp_path):
    listed(tmp_path, ["1.wav", "2.wav"])
    entries, *_ = survey(
        write(tmp_path / "a.csv", ["audio,text", "/no/a/1.wav,a", "/no/b/2.wav,b"])
    )
    assert [entry.audio for entry in entries] == [f"{tmp_path}/1.wav", f"{tmp_path}/2.wav"]


PLAN = ["train"] * 8 + ["validation"] * 2 + ["test"] * 2


@pytest.mark.parametrize(
    "path", ["data/{split}/{n}.flac", "ann/{split}/{n}.wav", "{split}_{n}.wav"]
)
def test_one_listing_over_folders_of_splits_keeps_them_apart(tmp_path, path):
    names = [path.format(split=split, n=n) for n, split in enumerate(PLAN)]
    write(tmp_path / "source/metadata.jsonl", listed(tmp_path / "source", names))
    splits, rejected = prepare(tmp_path / "source", tmp_path / "out")
    texts = [[u.text.split()[1] for u in split] for split in splits.values()]
    assert texts == [names[:8], names[8:10], names[10:]] and not rejected


def test_a_column_of_splits_counts_under_other_names_and_so_do_its_rejections(tmp_path):
    rows = [{"audio": f"{n}.wav", "text": "a", "Subset": split} for n, split in enumerate(PLAN)]
    entries, [lost], unread = survey(
        write(tmp_path / "a.jsonl", [*rows, rows[-1] | {"text": None}])
    )
    assert Counter(entry.split for entry in entries) == {"train": 8, "dev": 2, "test": 2}
    assert lost.split == "test" and not unread


@pytest.mark.parametrize(
    "folders",
    [
        ["ann", "dev", "val"],
        ["/home/dev/a", "/data/train/b"],
        ["dev-clean", "test-clean"],
        ["test/a", "test/b"],
    ],
)
def test_other_folders_of_such_names_make_no_splits(tmp_path, folders):
    rows = [{"audio": f"{folder}/1.wav", "text": "a"} for folder in folders]
    assert {entry.split for entry in survey(write(tmp_path / "a.jsonl", rows))[0]} == {"train"}


@pytest.mark.parametrize("labels", [(0, 1), (1, 2), ("A", "B"), ("left", "right"), ("0.0", "1.0")])
@pytest.mark.parametrize("name", ["calls.csv", "calls.jsonl"])
def test_each_row_gets_its_own_channel_and_id(tmp_path, labels, name):
    rows = []
    for call in range(3):
        save(tmp_path / f"{call}.wav", np.stack([noise((call, side), 1600) for side in (0, 1)], 1))
        rows += [
            {"audio": f"{call}.wav", "channel": label, "text": f"{call} {side}"}
            for side, label in enumerate(labels)
        ]
    if name.endswith(".csv"):
        rows = ["Audio,Channel,Text", *(",".join(map(str, row.values())) for row in rows)]
    splits, rejected = prepare(write(tmp_path / name, rows), tmp_path / "out")
    assert len(by_id(splits)) == 6 and not rejected
    for utterance in by_id(splits).values():
        spoken = noise(tuple(map(int, utterance.text.split())), 1600)
        np.testing.assert_array_equal(read_clip(utterance.clip)[0], spoken)


@pytest.mark.parametrize("labels", ["ABAB", "1111", ["TED", "BBC", "TED", ""]])
def test_the_channel_that_a_mono_file_came_from_does_not_matter(tmp_path, labels):
    rows = [f"{save(tmp_path / f'{n}.wav')},a,{label}" for n, label in enumerate(labels)]
    splits, rejected = prepare(
        write(tmp_path / "a.csv", ["audio,text,channel", *rows]), tmp_path / "out"
    )
    assert len(by_id(splits)) == 4 and not rejected


@pytest.mark.parametrize(
    "names", ["begin_time,end_time", "tmin,tmax", "Time start (s),Time end (s)"]
)
def test_times_under_their_other_usual_names(tmp_path, names):
    entries, *_ = survey(write(tmp_path / "a.csv", [f"audio,text,{names}", "1.wav,a,0.5,1.5"]))
    assert [(entry.start, entry.end) for entry in entries] == [(0.5, 1.5)]


@pytest.mark.parametrize(
    ("names", "times", "cause"),
    [
        ("start", ["0", "1"], "a start and no end"),
        ("end", ["1", "2"], "an end and no start"),
        ("debut,fin", ["0,1", "0:01.5,2"], "which part"),
        ("channel", ["agent", "caller"], "which part"),
    ],
)
def test_rows_that_share_a_recording_must_say_which_part_is_theirs(tmp_path, names, times, cause):
    rows = [f"u{n},shared.wav,words {n},{time}" for n, time in enumerate(times)]
    table = write(
        tmp_path / "a.csv", [f"id,audio,text,{names}", *rows, f"x,alone.wav,a,{times[1]}"]
    )
    entries, rejected, _ = survey(table)
    assert [entry.id for entry in entries] == ["x"]
    assert [cause in rejection.reason for rejection in rejected] == [True, True]


@pytest.mark.parametrize(
    ("names", "role"),
    [("seg_begin,end", "start"), ("start,SegEnd", "end"), ("start,length", "duration")],
)
def test_one_known_time_beside_an_unknown_one_is_refused(tmp_path, names, role):
    table = write(tmp_path / "a.csv", [f"audio,text,{names}", "1.wav,a,0.5,1.5"])
    with pytest.raises(StapesError, match=f"prepare.columns.{role}"):
        survey(table)
    roles = "start", "duration" if role == "duration" else "end"
    [entry], *_ = survey(table, columns=dict(zip(roles, names.split(","), strict=True)))
    assert (entry.start, entry.end) == (0.5, 2 if role == "duration" else 1.5)


@pytest.mark.parametrize(
    ("names", "unit"),
    [("seg_begin,seg_end", 1), ("StartSample,EndSample", 16000), ("start_page,end_page", 0)],
)
def test_unknown_columns_of_times_are_passed_over_only_for_clips_that_are_cut(
    tmp_path, names, unit
):
    rows = [f"{save(tmp_path / f'{n}.wav')},a,{50 * unit},{50.1 * unit}" for n in range(3)]
    rows.append(
        f"{save(tmp_path / 'uncut.wav', noise('uncut', 48000))},a,{unit or 1},{2 * unit or 2}"
    )
    table = write(tmp_path / "a.csv", [f"audio,text,{names}", *rows])
    _, rejected = prepare(table, tmp_path / "out")
    assert [row["id"] for row in rejected] == (["uncut"] if unit else [])


def test_times_in_a_nested_object_are_not_passed_over(tmp_path):
    rows = [{"audio": "a.wav", "text": f"words {n}", "span": {"from": n}} for n in range(2)]
    entries, rejected, _ = survey(write(tmp_path / "a.jsonl", list(map(json.dumps, rows))))
    assert not entries and "which part" in rejected[0].reason


@pytest.mark.parametrize("name", ["b.jsonl.1", "b.yaml", "part2"])
def test_a_listing_with_an_unusual_ending_is_named(tmp_path, name):
    write(tmp_path / "a.jsonl", listed(tmp_path, ["1.wav"]))
    write(tmp_path / name, [f"- {{audio: /data/{n}.wav, text: words}}" for n in range(3)])
    write(tmp_path / "run.sh", ["sox 1.wav 1.flac"])
    assert [
        unread.where for unread in find_source(str(tmp_path)).survey(PrepareSettings()).unread
    ] == [str(tmp_path / name)]


@pytest.mark.parametrize(
    "paths",
    [
        ["clean", "noisy/snr5"],
        ["studio", "noisy"],
        ["CleanSpeech", "NoisyAudio"],
        ["target", "input"],
        ["dry", "reverberant"],
    ],
)
def test_noisy_copies_are_not_taken_for_clean_speech(tmp_path, paths):
    listed(tmp_path, [f"{folder}/p1.wav" for folder in paths])
    with pytest.raises(StapesError, match=rf"prepare\.train=\[{paths[0]}\]"):
        survey(tmp_path, untranscribed=True)
    entries, *_ = survey(tmp_path, untranscribed=True, train=paths[:1])
    assert [entry.audio for entry in entries] == [f"{tmp_path}/{paths[0]}/p1.wav"]


def test_clean_and_noisy_are_ordinary_names_elsewhere(tmp_path):
    listed(tmp_path / "read", ["train-clean-100/1.wav", "train-other-500/2.wav", "dev-clean/3.wav"])
    assert len(survey(tmp_path / "read", untranscribed=True)[0]) == 3
    table = write(
        tmp_path / "mixed/a.jsonl", listed(tmp_path / "mixed", ["clean/1.wav", "noisy/1.wav"])
    )
    assert len(survey(table)[0]) == 2


def test_a_source_knows_its_files_and_notices_a_change_to_any(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_kaldi(tmp_path / "data", [(key, "s", "a", noise(key, 1600)) for key in "abcd"])
    odd, log = save(tmp_path / "it's here.wav"), write(tmp_path / "log", [])
    commands = [
        "a data/wav/a.wav",
        f"b sox {shlex.quote(str(odd))} -t wav - 2>log |",
        "c bash -c 'cat data/wav/c.w*' |",
        f"d decode --input={folder}/wav/d.wav|",
    ]
    write(folder / "wav.scp", commands)
    write(folder / "notes.csv", ["not,read"])
    source, settings = find_source("data"), PrepareSettings(allow_pipes=True)
    files = [folder / name for name in ("text", "wav.scp", "utt2spk", "wav/a.wav")]
    files += [odd, folder / "wav/c.wav", folder / "wav/d.wav"]
    assert source.reading(settings).files == list(map(str, files))

    prints = [source.fingerprint(settings)]
    os.utime(folder / "text", (0, 0))
    write(log, ["a message"])
    assert source.fingerprint(settings) == prints[0]
    for file in files:
        file.write_bytes(file.read_bytes() + b"\n")
        prints.append(source.fingerprint(settings))
    assert len(set(prints)) == len(files) + 1


def test_unicode_spaces_and_marks_are_taken_for_what_they_are(tmp_path):
    rows = [("a\u3000b", "s", "one", noise(1, 1600)), ("c", "s", "", noise(2, 1600))]
    folder = write_kaldi(tmp_path / "kaldi", rows)
    write(folder / "text", ["a\u3000b one\u2028two", "c\u3000你好 吗"])
    entries, rejected, _ = survey(folder)
    assert [(e.id, e.text) for e in entries] == [("a_b", "one\u2028two"), ("c", "你好 吗")]
    assert not rejected

    rows = ["audio,पठ,पाठ,speaker", "\u202akaldi/wav/c.wav,no,yes,ann\u200b"]
    [entry], *_ = survey(write(tmp_path / "a.csv", rows), columns={"text": "पाठ"})
    assert (entry.audio, entry.text, entry.speaker) == (f"{folder}/wav/c.wav", "yes", "ann")

    for name in ("Déval", "Testé"):
        write(save(tmp_path / f"people/{name}/1.wav").with_suffix(".txt"), ["a"])
    assert {entry.split for entry in survey(tmp_path / "people")[0]} == {"train"}


@pytest.mark.parametrize(
    "rows",
    [
        [
            "Notes",
            "File name;Transcript;Start;End",
            'a/1.wav;"two\nlines";0;1',
            "a/1.wav;b;1;2",
            "b/1.wav;c",
        ],
        [{"wav": "my call.wav", "txt": "a", "channel": side} for side in (0, 1)],
        ["source\ttarget", "one\teins"],
    ],
)
def test_texts_alone_have_the_ids_of_the_corpus(tmp_path, rows):
    table = write(tmp_path / "a.txt", rows)
    texts = [(e.id, e.text) for e, _ in read_named_texts(table, list(raw_lines(table)))]
    assert texts and texts == [(entry.id, entry.text) for entry in survey(table)[0]]


def test_a_speaker_in_the_place_of_ljspeechs_normalised_text_is_refused(tmp_path, capsys):
    save(tmp_path / "wavs/0.wav")
    write(tmp_path / "metadata.csv", [f"{n}|sentence {n}|ann" for n in range(10)])
    assert stapes("prepare", "--source", tmp_path, "--out", tmp_path / "out") == 1
    assert "third column repeats" in capsys.readouterr().err


@pytest.mark.parametrize("settings", ["", "prepare.trust_durations=true"])
def test_a_duration_cut_to_whole_seconds_cuts_no_audio(tmp_path, settings):
    lengths = {"a": (1.9, 1), "b": (1.2, 2), "c": (0.6, 0), "d": (1, 1), "excerpt": (2.5, 1)}
    rows = [
        {"audio": str(save(tmp_path / f"{key}.wav", noise(key, round(16000 * real)))), "text": key}
        | {"duration": stated}
        for key, (real, stated) in lengths.items()
    ]
    splits, rejected = prepare(write(tmp_path / "a.jsonl", rows), tmp_path / "out", settings)
    durations = {key: utterance.duration for key, utterance in by_id(splits).items()}
    assert durations == {"a": 1.9, "b": 1.2, "c": 0.6, "d": 1, "excerpt": 1} and not rejected
