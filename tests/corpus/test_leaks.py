"""Nothing that dev or test has is trained on, and nothing else is left out."""

import shutil

import numpy as np
import pytest
import soundfile
import soxr
from layouts import write_table

from helpers import by_id, noise, prepare, spoken_rows, stapes, write_kaldi
from stapes.corpus.catalog import find_source
from stapes.corpus.leaked_text import leaked_text
from stapes.corpus.manifest import Utterance, read_more_text, read_summary, read_training_text

PROMPT = "she had put the dark suit away in the attic for the rest of the year"


def held_out_ids(rejected):
    assert {row["kind"] for row in rejected} <= {"held_out"}
    return {row["id"] for row in rejected}


def prose(seed, count):
    """Sentences of 2 to 14 made-up words."""
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("aeioudlmnrst"), 5)) for _ in range(3000)]
    return [
        " ".join(words[n] for n in rng.integers(3000, size=rng.integers(2, 15))).capitalize() + "."
        for _ in range(count)
    ]


def written(texts, prefix):
    return [Utterance(f"{prefix}{n}", "", 0, 0, text, prefix, "") for n, text in enumerate(texts)]


@pytest.mark.parametrize("trust", ["false", "true"])
def test_training_segments_that_overlap_a_held_out_one_are_left_out(tmp_path, trust):
    stereo = np.stack([noise("left", 160000), noise("right", 160000)], 1)
    soundfile.write(tmp_path / "call.wav", stereo, 16000)
    soundfile.write(tmp_path / "other.wav", stereo[::-1], 16000)
    shutil.copy(tmp_path / "call.wav", tmp_path / "copy.wav")
    (tmp_path / "link.wav").symlink_to("call.wav")
    held_out = {"test": ("call.wav", 2, 4, 0), "dev": ("call.wav", 7, 8, None)}
    leaks = {
        "barely": ("call.wav", 1, 2.02, 0),
        "within": ("call.wav", 2.5, 3, 0),
        "both-channels": ("call.wav", 3.5, 5, None),
        "one-channel": ("call.wav", 7.5, 9, 1),
        "whole": ("call.wav", 0, None, None),
        "copied": ("copy.wav", 3, 5, 0),
        "linked": ("link.wav", 6, 7.1, 0),
    }
    sound = {
        "before": ("call.wav", 0.1, 2, 0),
        "after": ("copy.wav", 4, 7, None),
        "other-channel": ("call.wav", 2, 4, 1),
        "other-file": ("other.wav", 2, 4, 0),
    }
    for split, rows in (("train", leaks | sound), *((k, {k: v}) for k, v in held_out.items())):
        (folder := tmp_path / "source" / split).mkdir(parents=True)
        lines = {"text": [], "wav.scp": [], "segments": []}
        for key, (file, start, end, channel) in rows.items():
            lines["text"].append(f"{key} {key}")
            lines["wav.scp"].append(f"{key} {tmp_path / file}")
            suffix = "" if channel is None else channel
            lines["segments"].append(f"{key} {key} {start} {end or -1} {suffix}")
        for name, content in lines.items():
            (folder / name).write_text("\n".join(content))
    out = tmp_path / "out"
    splits, rejected = prepare(tmp_path / "source", out, f"prepare.trust_durations={trust}")
    assert [u.id for u in splits["train"]] == list(sound)
    assert held_out_ids(rejected) == leaks.keys()  # most of the set, yet no fault
    assert "0.02 s of its audio is also in test" in rejected[0]["reason"]
    assert rejected[0]["where"].endswith("train/segments:1") and rejected[0]["split"] == "train"
    assert read_summary(out)["splits"]["train"]["held_out"] == len(leaks)


def test_a_hold_out_of_ours_takes_the_windows_that_overlap_it(tmp_path):
    soundfile.write(tmp_path / "talk.wav", noise("talk", 16000 * 21), 16000)
    rows = [("talk.wav", "words", "ann", n / 2, n / 2 + 1) for n in range(40)]
    table = write_table(tmp_path / "list.csv", "audio text speaker start end", rows)
    splits, rejected = prepare(table, tmp_path / "out")
    held_out = [u.start for u in splits["dev"] + splits["test"]]
    apart = [n / 2 for n in range(40) if all(abs(n / 2 - start) >= 1 for start in held_out)]
    assert [u.start for u in splits["train"]] == apart and held_out_ids(rejected)


@pytest.mark.parametrize(("ending", "rate"), [("flac", 16000), ("mp3", 22050), ("wav", 8000)])
def test_another_corpus_loses_its_copies_of_held_out_audio(tmp_path, ending, rate):
    rows = spoken_rows(12)
    main, other = write_kaldi(tmp_path / "main", rows), tmp_path / "other"
    other.mkdir()
    for number, (_, _, text, samples) in enumerate(rows):
        soundfile.write(other / f"{number}.{ending}", soxr.resample(samples, 16000, rate) / 2, rate)
        (other / f"{number}.txt").write_text(text.upper())
    splits, rejected = prepare(main, tmp_path / "out", f"prepare.also.extra={other}")
    held_out = {u.id for u in splits["dev"] + splits["test"]}
    assert held_out_ids(rejected) == {f"extra-{n}" for n, r in enumerate(rows) if r[0] in held_out}


def test_the_held_out_sets_of_another_corpus_are_named_as_unread(tmp_path):
    for folder in ("main", "other/train", "other/test"):
        rows = [(f"{folder[-4:]}{n}", "s", "a", noise((folder, n), 900)) for n in range(3)]
        write_kaldi(tmp_path / folder, rows)
    prepare(tmp_path / "main", tmp_path / "out", f"prepare.also.extra={tmp_path}/other")
    assert "its test set, of 3 rows" in (tmp_path / "out/check.html").read_text()


def test_segments_of_a_converted_recording_are_left_out(tmp_path):
    talk = np.concatenate([row[3] for row in spoken_rows(8)])
    soundfile.write(tmp_path / "talk.wav", talk, 16000)
    soundfile.write(tmp_path / "talk.ogg", talk, 16000)
    rows = [("wav", 0, 2, "test"), ("wav", 2, 4, "dev"), ("ogg", 1, 3, "train")]
    rows.append(("ogg", 4, 6, "train"))
    rows = [(n, f"talk.{ending}", f"text {n}", *rest) for n, (ending, *rest) in enumerate(rows)]
    table = write_table(tmp_path / "list.csv", "id audio text start end split", rows)
    assert held_out_ids(prepare(table, tmp_path / "out")[1]) == {"2"}


def test_a_training_list_that_includes_the_test_set_is_no_fault(tmp_path):
    rows = [(f"u{n}", f"{n}.wav", "words") for n in range(8)]
    for n in range(8):
        soundfile.write(tmp_path / f"{n}.wav", noise(n, 2000), 16000)
    write_table(tmp_path / "train.csv", "id audio text", rows)
    write_table(tmp_path / "test.csv", "id audio text", rows[:6])
    assert held_out_ids(prepare(tmp_path, tmp_path / "out")[1]) == {f"u{n}" for n in range(6)}


def test_a_training_set_that_is_all_held_out_is_refused(tmp_path, capsys):
    for split in ("train", "test"):
        rows = [(f"{split}{n}", "s", "a", noise(n, 2000)) for n in range(4)]
        write_kaldi(tmp_path / "source" / split, rows)
    assert stapes("prepare", "--source", tmp_path / "source", "--out", tmp_path / "out") == 1
    assert "nothing is left for the train set: the dev or test" in capsys.readouterr().err


def test_readings_of_one_prompt_train_a_recogniser_but_no_model_of_text(tmp_path):
    rows = [
        (f"s{s}-{n}", f"s{s}", text, noise((s, n), 8000))
        for s in range(10)
        for n, text in enumerate([PROMPT, "turn the lights on in the kitchen", *prose(s, 1)])
    ]
    splits, rejected = prepare(write_kaldi(tmp_path / "source", rows), tmp_path / "out")
    assert len(splits["train"]) == 24 and not rejected
    others = [u for u in splits["train"] if u.text != PROMPT]
    assert list(read_training_text(tmp_path / "out")) == others


def test_more_text_loses_the_held_out_sentences_but_not_common_phrases(tmp_path):
    commands = [entry.text for entry in find_source("embedded").read()][::13]
    for split, texts in (
        ("train", ["stop the music", *commands[:20]]),
        ("dev", ["thank you", *commands[20:40]]),
        ("test", ["stop the music", PROMPT, *commands[40:]]),
    ):
        rows = [(f"{split}{n}", f"s{n}", t, noise((split, n), 900)) for n, t in enumerate(texts)]
        write_kaldi(tmp_path / "source" / split, rows)
    kept = ["Thank you!", "Stop the music.", *commands[:20]]
    leaked = [f"{text.capitalize()}." for text in commands[20:] if len(text.split()) > 2]
    leaked += ["I knew that she had put the dark suit away.", "In the attic, for the rest of the"]
    leaked += ["year or longer."]
    (tmp_path / "more.txt").write_text("\n".join(kept + leaked))
    settings = f"prepare.more_text=[{tmp_path}/more.txt]"
    _, rejected = prepare(tmp_path / "source", tmp_path / "out", settings)
    assert [u.text for u in read_more_text(tmp_path / "out")] == kept
    assert len(held_out_ids(rejected)) == len(leaked)


def test_a_book_that_is_there_twice_is_not_trained_on_where_it_is_held_out(tmp_path):
    (folder := tmp_path / "books").mkdir()
    book = prose(0, 1000)
    (folder / "book.txt").write_text("\n".join(book))
    (folder / "book (1).txt").write_text("\n".join(["A preface.", *book]).upper())
    splits, rejected = prepare(folder, tmp_path / "out")
    held_out = {u.text.lower() for u in splits["dev"] + splits["test"]}
    trained = {u.text.lower() for u in splits["train"]}
    assert trained - {"a preface."} == {text.lower() for text in book} - held_out
    assert len(splits["test"]) >= 200 and held_out_ids(rejected)


def test_a_book_that_is_there_many_times_loses_its_short_sentences_too():
    book = prose(0, 100)
    assert len(leaked_text(written(book, "h"), written(book * 4, "t"))) == 400


def test_other_sources_of_text_lose_short_held_out_sentences_even_if_none_is_left(tmp_path):
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.txt").write_text(f"This is the {split} set.\nIt is for {split}.")
    test = tmp_path / "test.txt"
    settings = f"prepare.also.copy={test} prepare.more_text=[{test}]"
    splits, rejected = prepare(tmp_path, tmp_path / ".out", settings)
    assert len(splits["train"]) == 2 and len(held_out_ids(rejected)) == 4
    assert not read_more_text(tmp_path / ".out")


def test_perturbed_copies_of_a_held_out_take_are_left_out(tmp_path):
    copies = ["sp0.9-u1", "rev1-sp1.1-u1", "u1_sp1.1"]
    for split, keys in (("train", [*copies, "sp0.9-u2", "u2"]), ("dev", ["u0"]), ("test", ["u1"])):
        write_kaldi(tmp_path / "main" / split, [(k, k, "yes", noise(k, 900)) for k in keys])
    other = write_kaldi(tmp_path / "other", [("u1", "s", "yes", noise("namesake", 900))])
    _, rejected = prepare(tmp_path / "main", tmp_path / "out", f"prepare.also.other={other}")
    assert held_out_ids(rejected) == set(copies)


def test_a_passage_is_found_however_it_is_cut():
    sentences = [text for text in prose(1, 40) if len(text) > 60][:9]
    paragraphs = [" ".join(sentences[first : first + 3]) for first in (0, 3, 6)]
    assert leaked_text(written(sentences[4:5], "h"), written(paragraphs, "t")).keys() == {"t1"}
    leaks = leaked_text(written(paragraphs[1:2], "h"), written(sentences, "t"))
    assert leaks.keys() == {"t3", "t4", "t5"}
    held_out = written([f"{PROMPT} and a day", PROMPT], "h")
    assert leaked_text(held_out, written(["Hello.", f"So {PROMPT}"], "t")).keys() == {"t1"}


@pytest.mark.parametrize("phrases", [20, 400, 4000])
def test_phrases_that_recur_by_nature_are_no_leak(phrases):
    draws = np.random.default_rng(0).integers(phrases, size=700)
    texts = [f"set the timer to {n}" for n in draws]
    assert not leaked_text(written(texts[:100], "h"), written(texts[100:], "t"))


def test_sentences_of_one_pattern_are_no_leak():
    texts = [f"{PROMPT} {n}, and {PROMPT}" for n in range(300)]
    assert not leaked_text(written(texts[:30], "h"), written(texts[30:], "t"))


def test_a_pair_is_left_out_if_either_of_its_sides_is_held_out(tmp_path):
    sound = [("Yes.", "Ja."), ("Yes!", "Jawohl!"), ("Yes?", "Doch?"), ("It rains.", "Es regnet.")]
    leaks = [("I am hungry.", "Ich bin hungrig."), ("Let us go!", "Gehen wir.")]
    leaks += [("Ich habe Hunger.", "I'm starving."), ("Yes.", "Genau.")]
    sets = {"train": sound + leaks, "dev": [("Let's go.", "Gehen wir.")]}
    sets["test"] = [("I am hungry.", "Ich habe Hunger."), ("Yes.", "Genau.")]
    for split, pairs in sets.items():
        write_table(tmp_path / f"{split}.csv", "source target", pairs)
    splits, rejected = prepare(tmp_path, tmp_path / "out")
    assert [(u.text, u.translation) for u in splits["train"]] == sound
    assert len(held_out_ids(rejected)) == len(leaks)


def test_the_transcripts_of_an4_are_no_leak(real_data):
    entries = find_source(str(real_data / "an4")).read()
    train, test = (
        [
            Utterance(e.id, "", 0, 0, e.text.strip(), e.speaker, "")
            for e in entries
            if e.split == split
        ]
        for split in ("train", "test")
    )
    assert len({u.text for u in train} & {u.text for u in test}) > 10
    assert not leaked_text(test, train)


def test_rows_with_a_blank_speaker_do_not_crowd_the_hold_out(tmp_path):
    soundfile.write(tmp_path / "all.wav", noise("all", 1000 * 1600), 16000)
    speakers = ["ann", "bo"] * 400 + [f"s{n % 17}" for n in range(170)] + [""] * 30
    rows = [("all.wav", "hi", who, n / 10, (n + 1) / 10) for n, who in enumerate(speakers)]
    table = write_table(tmp_path / "list.csv", "audio text speaker start end", rows)
    splits, _ = prepare(table, tmp_path / "out")
    assert [len(splits[split]) for split in ("dev", "test")] == [50, 100]
    assert {u.speaker for u in splits["dev"] + splits["test"]} <= set(speakers)


@pytest.mark.parametrize("lines", [101, 205, 301, 340, 1001])
def test_a_short_last_document_is_never_a_whole_hold_out(tmp_path, lines):
    (tmp_path / "text.txt").write_text("\n".join(prose(0, lines)))
    splits, _ = prepare(tmp_path / "text.txt", tmp_path / "out")
    assert len(splits["test"]) >= lines // 20 and len(splits["dev"]) >= lines // 42
    assert len(by_id(splits)) == lines
