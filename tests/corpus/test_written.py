import gzip
import json

import pyarrow
import pytest
from pyarrow import parquet

from helpers import by_id, noise, prepare, stapes, write_kaldi
from stapes.corpus.catalog import find_source
from stapes.corpus.config import PrepareSettings
from stapes.corpus.documents import documents
from stapes.corpus.manifest import Utterance, read_more_text
from stapes.errors import StapesError
from stapes.io.files import write_json_lines

PARAGRAPH = """\
Mr. Smith walked to harbour {0} in the rain, and he waited there for the
ferry {0} until it was dark. "Is it coming?" asked J. Jones, who had walked
{0} miles too and was by now quite as wet as he was. It was not coming.
"""
PAIRS = [(f"source {n}", f'Ziel, "{n}"') for n in range(30)]


def in_order(splits):
    return [utterance for _, utterance in sorted(by_id(splits).items())]


def test_a_book_becomes_sentences_and_is_split_by_chapter(tmp_path):
    chapters = "".join(f"\nChapter {n}\n\n{PARAGRAPH.format(n)}\n" for n in range(1, 21))
    marks = [f"*** {end} OF THIS PROJECT GUTENBERG EBOOK X ***\n" for end in ("START", "END")]
    (tmp_path / "book.txt").write_text(f"A header\n{marks[0]}{chapters}{marks[1]}A licence\n")
    splits, rejected = prepare(tmp_path / "book.txt", tmp_path / "out")
    assert [len(splits[name]) for name in ("train", "dev", "test")] == [51, 3, 6] and not rejected
    assert [u.text[-12:] for u in splits["dev"]] == ["it was dark.", "t as he was.", " not coming."]
    chapter = splits["dev"][0].text.split()[5]
    assert " ".join(u.text for u in splits["dev"]) == " ".join(PARAGRAPH.format(chapter).split())

    settings = "prepare.plain.unit=line 'prepare.plain.heading=chapter .?[135]'"
    splits, _ = prepare(tmp_path / "book.txt", tmp_path / "lines", settings)
    assert len(in_order(splits)) == 60 + 14 and len({u.speaker for u in in_order(splits)}) == 6


def test_a_folder_of_texts_has_its_own_splits(tmp_path):
    for name in ("ptb.train.txt", "ptb.valid.txt", "ptb.test.txt", "README.txt"):
        (tmp_path / name).write_text(f"from {name}\nyes\n\nyes\n")
    splits, _ = prepare(tmp_path, tmp_path / "out")
    assert [u.text for u in splits["dev"]] == ["from ptb.valid.txt", "yes", "yes"]
    assert len(splits["train"]) == len(splits["test"]) == 3


@pytest.mark.parametrize("layout", ["tabbed", "aligned", "table", "json", "again"])
def test_pairs_in_each_layout(tmp_path, layout):
    source, settings = tmp_path / "pairs.tsv", ""
    source.write_text("".join(f"{text}\t{other}\tCC-BY\n" for text, other in PAIRS))
    if layout == "aligned":
        source, settings = tmp_path / "all.de.gz", "prepare.suffixes=[de,en] prepare.reverse=true"
        for name, lines in zip(("all.en.gz", "all.de.gz"), zip(*PAIRS, strict=True), strict=True):
            (tmp_path / name).write_bytes(gzip.compress("\r\n".join(lines).encode()))
    elif layout == "table":
        source.write_text("Target\tSource\n" + "".join(f"{b}\t{a}\n" for a, b in PAIRS))
    elif layout == "json":
        source = tmp_path / "pairs.jsonl"
        source.write_text("".join(json.dumps({"src": a, "tgt": b}) + "\n" for a, b in PAIRS))
    elif layout == "again":
        prepare(source, source := tmp_path / "first")
    splits, rejected = prepare(source, tmp_path / "out", settings)
    assert [(u.text, u.translation) for u in in_order(splits)] == PAIRS and not rejected


def test_pairs_that_share_a_sentence_stay_in_one_split(tmp_path):
    chain = [(f"s{n} {k // 2}", f"t{n} {(k + 1) // 2}") for k in (0, 3, 1, 4, 2) for n in range(40)]
    (tmp_path / "pairs.txt").write_text("".join(f"{a}\t{b}\n" for a, b in chain) + "alone\n")
    splits, [rejection] = prepare(tmp_path / "pairs.txt", tmp_path / "out")
    groups = [{u.text.split()[0] for u in split} for split in splits.values()]
    assert sum(map(len, groups)) == 40 and all(groups)
    assert rejection["where"].endswith("pairs.txt:201") and "Give both" in rejection["reason"]


def test_files_of_different_lengths_are_refused(tmp_path, capsys):
    (tmp_path / "a.src").write_text("one\ntwo\nthree\n")
    (tmp_path / "a.tgt").write_text("eins\nzwei\n")
    assert stapes("prepare", "--source", tmp_path, "--out", tmp_path / "out") == 1
    assert "a.src:3: a.tgt has ended" in capsys.readouterr().err


def test_more_text_is_normalised_and_kept_apart(tmp_path):
    said = [f"sentence {n} is far too long to recur by chance" for n in range(5)]
    corpus = write_kaldi(
        tmp_path / "speech", [(f"u{n}", f"s{n}", said[n], noise(n)) for n in range(5)]
    )
    (tmp_path / "more.txt").write_text("\n".join(["Hello There", *said]))
    settings = f"prepare.more_text=[{tmp_path}/more.txt] prepare.text.case=lower"
    splits, rejected = prepare(corpus, tmp_path / "out", settings)
    assert len(by_id(splits)) == 5 and [row["kind"] for row in rejected] == ["held_out"] * 2
    trained = [u.text for u in splits["train"]]
    assert [u.text for u in read_more_text(tmp_path / "out")] == ["hello there", *trained]


def test_a_recipe_for_speech_refuses_text(tmp_path, capsys):
    (tmp_path / "lines.txt").write_text("one\ntwo\nthree\nfour\n")
    prepare(tmp_path / "lines.txt", tmp_path / "data")
    assert stapes("features", "--data", tmp_path / "data", "--out", tmp_path / "features") == 1
    assert "has text and no audio" in capsys.readouterr().err


def test_a_document_is_named_or_a_recording_or_a_speaker():
    rows = [
        ("call.wav", 5, "ann", ""),
        ("1.wav", 0, "ann", ""),
        ("call.wav", 2, "bob", ""),
        ("2.wav", 0, "ann", ""),
        ("4.wav", 9, "ann", "talk"),
        ("3.wav", 0, "bob", "talk"),
    ]
    utterances = [Utterance("", a, start, 1, "", who, "", document=d) for a, start, who, d in rows]
    assert documents(utterances) == [[2, 0], [1, 3], [4, 5]]


def test_tatoeba_is_split_by_sentence(real_data, tmp_path):
    splits, _ = prepare(real_data / "text/tatoeba_eng_cmn.tsv", tmp_path, "prepare.reverse=true")
    known = {text for u in splits["train"] for text in (u.text, u.translation)}
    assert not any(u.text in known or u.translation in known for u in splits["test"])
    assert len(splits["test"]) > 2000 and splits["test"][0].translation.isascii()


def test_joined_books_are_all_kept_and_a_stray_heading_spoils_no_split(tmp_path):
    start, end = (f"*** {mark} OF THE PROJECT GUTENBERG EBOOK X ***\n" for mark in ("START", "END"))
    books = ("".join(f"line {n} of book {book}\n" for n in range(400)) for book in "ABC")
    (tmp_path / "all.txt").write_text(
        "".join(f"head\n{start}# 1\n{own}{end}terms\n" for own in books)
    )
    (tmp_path / "empty.txt").touch()
    splits, _ = prepare(tmp_path, tmp_path / "out")
    assert len(by_id(splits)) == 1200 and all("book" in u.text for u in in_order(splits))
    assert [len({u.speaker for u in splits[name]}) for name in ("dev", "test")] == [1, 2]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{0}\ttext {0}\t7{0}\tText {0}", ("text 0", "Text 0")),
        ("{0}\ttext {0}", ("text 0", "")),
        ('"say ""{0}"""\t"{0}" sagen', ('say "0"', '"0" sagen')),
    ],
)
def test_ids_and_a_spreadsheets_quotes_are_no_text(tmp_path, line, expected):
    (tmp_path / "rows.tsv").write_text("\n".join(map(line.format, range(20))))
    first = in_order(prepare(tmp_path / "rows.tsv", tmp_path / "out")[0])[0]
    assert (first.text, first.translation) == expected


def test_other_uses_of_these_names_do_not_stop_a_corpus_of_speech(tmp_path):
    write_kaldi(tmp_path / "audio", [(f"u{n}", "s", "", noise(n)) for n in range(4)])
    extras = {
        "session": 1,
        "document": "d",
        "translation": {"de": "x"},
        "src_text": "y",
        "source": "z",
    }
    rows = ({"audio": f"audio/wav/u{n}.wav", "text": "hi", **extras} for n in range(4))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    splits, rejected = prepare(tmp_path / "rows.jsonl", tmp_path / "out")
    assert {(u.text, u.translation, u.document) for u in in_order(splits)} == {("hi", "", "d")}
    assert not rejected


def read_lines(path, lines, **settings):
    path.write_text("".join(f"{line}\n" for line in lines))
    return find_source(str(path)).survey(PrepareSettings(**settings))


@pytest.mark.parametrize(
    ("header", "line", "unread"),
    [
        ("", "1.{n}500\t{a}\t{b}", ["column 1"]),
        ("", "-{n}e-3\t{a}\t{b}\tCC-BY 2.0 #{n}", ["column 1", "column 4"]),
        ("", "doc1-s{n}\t2024-01-02 10:{n:02}\t{a}\t{b}", ["column 1", "column 2"]),
        ("", "{n}\teng\t{a}\tcmn\t{b}", ["column 1", "column 2", "column 4"]),
        ("", "European Parliament\t{a}\t{b}", ["column 1"]),
        ("en\tzh", "{a}\t{b}", ["pairs.tsv:1"]),
        ("Exported on Monday\nen\tzh", "{a}\t{b}", ["pairs.tsv:1", "pairs.tsv:2"]),
        ('"en"\t"zh"', '"{a}"\t"{b}"', ["pairs.tsv:1"]),
        ("German\tChinese (simplified)", "{a}\t{b}", ["pairs.tsv:1"]),
        ("English sentence\tChinese sentence", "{a}\t{b}", ["pairs.tsv:1"]),
        ("score\tleft\tright", "0.{n}\t{a}\t{b}", ["pairs.tsv:1", "column 1"]),
    ],
)
def test_pairs_come_from_the_columns_of_text(tmp_path, header, line, unread):
    pairs = [(f"Hi, {n}.", f"嗨{n}。") for n in range(20)]
    lines = [line.format(n=n, a=a, b=b) for n, (a, b) in enumerate(pairs)]
    reading = read_lines(tmp_path / "pairs.tsv", filter(None, [header, *lines]))
    assert [(row.text, row.translation) for row in reading.rows] == pairs
    assert [item.where.split("/")[-1].split(", ")[-1] for item in reading.unread] == unread


@pytest.mark.parametrize(
    "pair",
    [("sentence {0}", "Satz {0}"), ("{0} 1 2", "{0} one two"), ("a{0}", "b{0}")],
)
def test_a_first_pair_that_is_like_the_others_is_no_header(tmp_path, pair):
    pairs = [tuple(side.format(n) for side in pair) for n in range(3)]
    reading = read_lines(tmp_path / "pairs.tsv", map("\t".join, pairs))
    assert [(row.text, row.translation) for row in reading.rows] == pairs


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{n}\teng\t{text}"),
        ("", "{n}\teng\t{text}\tann\t\\N"),
        ("id\tlang\tsentence", "{n}\teng\t{text}"),
        ("", "1272-128104-{n:04} {text}"),
    ],
)
def test_a_language_model_learns_no_ids_or_labels(tmp_path, header, line):
    texts = [f"It is {n}." for n in range(20)]
    lines = [line.format(n=n, text=text) for n, text in enumerate(texts)]
    reading = read_lines(tmp_path / "sentences.txt", [header, *lines])
    assert [(row.text, row.translation) for row in reading.rows] == [(text, "") for text in texts]
    assert reading.unread


def test_numbered_labels_before_a_pair_are_no_text(tmp_path):
    pairs = [(f"I see a {letter}.", f"Ich sehe ein {letter}.") for letter in "BCDFGHJKLMNP"]
    lines = [f"Line {n}\t{a}\t{b}" for n, (a, b) in enumerate(pairs)]
    assert [(r.text, r.translation) for r in read_lines(tmp_path / "a.tsv", lines).rows] == pairs


def test_an_empty_lexicon_is_refused(tmp_path, capsys):
    (lexicon := tmp_path / "lexicon").touch()
    (text := tmp_path / "a.txt").write_text("one\ntwo\nthree\n")
    setting = f"prepare.text.lexicon={lexicon}"
    assert stapes("prepare", "--source", text, "--out", tmp_path / "out", "--set", setting) == 1
    assert "has no words" in capsys.readouterr().err


def test_a_tab_inside_a_text_mixes_no_pair(tmp_path):
    lines = [*(f"one {n}\teins {n}" for n in range(5)), '"a\tb"\tc', "d\te\tf"]
    *_, quoted, unquoted = read_lines(tmp_path / "a.tsv", lines).rows
    assert (quoted.text, quoted.translation) == ("a\tb", "c") and "3 cells" in unquoted.reason


def test_a_column_that_may_be_a_label_is_asked_about(tmp_path):
    lines = [f"Hard Times\tIt is {n}." for n in range(20)]
    with pytest.raises(StapesError, match=r"column 1 repeats.*header"):
        read_lines(tmp_path / "a.tsv", lines)
    assert read_lines(tmp_path / "a.tsv", ["title\ttext", *lines]).rows[0].text == "It is 0."


def test_stray_carriage_returns_shift_no_pair(tmp_path):
    for suffix, stray in (("src", 3), ("tgt", 17)):
        lines = (f"{suffix}{chr(13) if n == stray else ' '}{n}\n" for n in range(20))
        (tmp_path / f"all.{suffix}").write_text("".join(lines))
    rows = find_source(str(tmp_path)).read()
    assert [(row.text, row.translation) for row in rows] == [
        (f"src {n}", f"tgt {n}") for n in range(20)
    ]


def test_a_models_tokens_inside_the_corpus_are_not_its_text(tmp_path):
    (model := tmp_path / "book/exp/lm/model").mkdir(parents=True)
    (tmp_path / "book/story.txt").write_text("".join(f"sentence {n}\n" for n in range(60)))
    (model / "tokens.txt").write_text("<blank> 0\n<unk> 1\n")
    (model / "vocab.json").write_text("{}")
    splits, _ = prepare(tmp_path / "book", tmp_path / "data")
    assert {u.text.split()[0] for split in splits.values() for u in split} == {"sentence"}


PAIRS = [(f"Sentence {'x' * n}.", f"句子{'好' * n}。") for n in range(1, 13)]


def pairs_in(source, out, settings=""):
    splits, rejected = prepare(source, out, settings)
    assert not rejected
    return sorted((u.text, u.translation) for u in by_id(splits).values())


@pytest.mark.parametrize(
    "names",
    [
        ("src-{}.txt", "tgt-{}.txt"),
        ("{}.src.txt", "{}.tgt.txt"),
        ("{}.en", "{}.zh"),
        ("{}.zh-en.zh", "{}.zh-en.en"),
    ],
)
def test_opennmts_and_fairseqs_files_are_pairs(tmp_path, names):
    (folder := tmp_path / "corpus").mkdir()
    for split, own in (("train", PAIRS[:8]), ("val", PAIRS[8:10]), ("test", PAIRS[10:])):
        for name, lines in zip(names, zip(*own, strict=True), strict=True):
            (folder / name.format(split)).write_text("\n".join(lines))
    splits, _ = prepare(folder, tmp_path / "data")
    assert [(u.text, u.translation) for own in splits.values() for u in own] == PAIRS
    assert [len(own) for own in splits.values()] == [8, 2, 2]
    assert pairs_in(folder / names[0].format("train"), tmp_path / "one") == sorted(PAIRS[:8])


def test_a_third_language_must_be_chosen_from(tmp_path, capsys):
    (folder := tmp_path / "corpus").mkdir()
    for language, side in (("en", 0), ("zh", 1), ("de", 0)):
        (folder / f"all.{language}").write_text("\n".join(pair[side] for pair in PAIRS))
    assert stapes("prepare", "--source", folder, "--out", tmp_path / "data") == 1
    assert "prepare.suffixes=[de,en]" in capsys.readouterr().err
    backwards = sorted(pair[::-1] for pair in PAIRS)
    assert pairs_in(folder, tmp_path / "data", "prepare.suffixes=[zh,en]") == backwards


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.parquet"])
def test_hugging_faces_pairs_are_read_in_one_direction(tmp_path, name):
    rows = [{"id": str(n), "translation": {"en": en, "zh": zh}} for n, (en, zh) in enumerate(PAIRS)]
    rows[3]["translation"] = dict(reversed(rows[3]["translation"].items()))
    if name.endswith("jsonl"):
        write_json_lines(tmp_path / name, rows)
    else:
        parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / name)
    assert pairs_in(tmp_path / name, tmp_path / "data") == sorted(PAIRS)
    chosen = "prepare.columns.text=zh prepare.columns.translation=en"
    assert pairs_in(tmp_path / name, tmp_path / "data", chosen) == sorted(p[::-1] for p in PAIRS)


def test_a_first_pair_that_lacks_a_language_costs_only_itself(tmp_path):
    rows = [{"en": "Alone."}, *({"en": en, "zh": zh} for en, zh in PAIRS)]
    write_json_lines(file := tmp_path / "pairs.jsonl", ({"translation": row} for row in rows))
    splits, [rejected] = prepare(file, tmp_path / "data")
    assert len(by_id(splits)) == len(PAIRS) and "its translation has en" in rejected["reason"]


def test_a_short_text_gets_whole_dev_and_test_sets(tmp_path):
    (text := tmp_path / "lines.txt").write_text("".join(f"Line {'x' * n}.\n" for n in range(301)))
    splits, _ = prepare(text, tmp_path / "data")
    assert [len(own) for own in splits.values()] == [256, 15, 30]
