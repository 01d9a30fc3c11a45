"""One table, in the forms that people and spreadsheets save it."""

import csv
import io
from dataclasses import replace

import pytest
import soundfile

from helpers import by_id, noise, prepare, stapes

ROWS = [
    ["audio", "text", "speaker", "start", "end"],
    ["clips/0.wav", "café, s'il vous plaît", "Ann Lee", "0.5", "1.25"],
    ["clips/1.wav", '"no" she said; twice', "bo", "0", "2"],
    ["clips/2.wav", "two lines", "bo", "", ""],
    ["clips/3.wav", "", "cy", "1", "1.5"],
]


def table(rows=ROWS, **dialect):
    csv.writer(stream := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return stream.getvalue()


FORMS = {
    "semicolons and decimal commas": table(delimiter=";")
    .replace("0.5", "0,5")
    .replace("1.25", "1,25"),
    "tabs": table(delimiter="\t"),
    "tabs, unquoted": "".join("\t".join(row) + "\n" for row in ROWS),
    "bars": table(delimiter="|"),
    "all quoted, CRLF and a mark": "\ufeff" + table(quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "Excel's Unicode text": table(delimiter="\t").encode("utf-16"),
    "a title and a hint": "sep=,\nRecordings of May,,,,\n\n" + table(),
    "empty rows and a second header": table([*ROWS[:2], [], [""] * 5, ROWS[0], *ROWS[2:]]),
    "other headers": table(
        [[" File Name", "TRANSCRIPT", "Speaker_ID", "Start (s)", "end-time"], *ROWS[1:]]
    ),
    "another order, more columns": table(
        [[str(n or "take"), *row[::-1], "", ""] for n, row in enumerate(ROWS)]
    ),
    "a break in a cell": table().replace("two lines", '"two\nlines"'),
    "full-width digits": table().replace("1.25", "１．２５"),
    "clock times": table().replace("0.5,1.25", "00:00:00.500,0:01.25"),
    "milliseconds": table()
    .replace("start", "start_ms")
    .replace("0.5,", "500,")
    .replace(",1,", ",1000,"),
    "backslashes": table().replace("clips/", "clips\\"),
    "a Windows path": table().replace("clips/", "C:\\Users\\ann\\corpus\\clips\\"),
    "another machine's path": table().replace("clips/", "/no/such/home/clips/"),
    "names alone": table().replace("clips/", ""),
}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "clips").mkdir()
    for n in range(4):
        soundfile.write(tmp_path / f"clips/{n}.wav", noise(n), 16000)

    def read(content, settings="", works=True):
        (tmp_path / "list.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        if works:
            settings += " prepare.blank_means_silence=true"
            return prepare(tmp_path / "list.csv", tmp_path / "out", settings)
        return stapes("prepare", "--source", tmp_path / "list.csv", "--out", tmp_path / "out")

    return read


def test_the_clean_table(read):
    found = by_id(read(table())[0])
    assert [(u.text, u.speaker, u.start, u.duration) for u in map(found.get, "0123")] == [
        (ROWS[1][1], "Ann_Lee", 0.5, 0.75),
        (ROWS[2][1], "bo", 0, 2),
        (ROWS[3][1], "bo", 0, 2),
        ("", "cy", 1, 0.5),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_another_form_gives_the_same(read, form):
    found, rejected = read(FORMS[form])
    if "more columns" in form:  # they are kept for the report, with the held-out utterances
        assert all(u.columns == {"take": str(int(u.id) + 1)} for u in found["dev"] + found["test"])
        found = {split: [replace(u, columns=None) for u in found[split]] for split in found}
    assert (found, rejected) == read(table())


def test_a_column_can_be_named(read):
    renamed = table().replace("text", "Gloss")
    assert read(renamed, "prepare.columns.text=gloss") == read(table())


def test_a_split_column_is_followed(read):
    splits = ["split", "Train", "validation", "test", "train"]
    found, _ = read(table([[*row, split] for row, split in zip(ROWS, splits, strict=True)]))
    assert [[u.id for u in split] for split in found.values()] == [["0", "3"], ["1"], ["2"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table().encode("cp1252"), "list.csv:2: not UTF-8"),
        (table(ROWS[1:]), "has no header"),
        (table().replace("speaker", "sentence"), "both 'text' and 'sentence' could be the text"),
    ],
)
def test_what_is_ambiguous_gets_its_cause(read, capsys, content, message):
    assert read(content, works=False) == 1
    assert message in capsys.readouterr().err


def test_a_stray_quote_or_comma_costs_no_other_row(read):
    splits, rejected = read('audio,text\n0.wav,"open\n1.wav,one, two\n2.wav,shut"\n3.wav,d\n')
    assert {key: u.text for key, u in by_id(splits).items()} == {
        "0": '"open',
        "2": 'shut"',
        "3": "d",
    }
    assert [(row["where"][-2:], "3 cells" in row["reason"]) for row in rejected] == [(":3", True)]


def test_a_cell_of_several_lines_may_hold_separators(read):
    splits, rejected = read('text,audio\n"one\ntwo, three,\nend",0.wav\nb,1.wav\nc,2.wav\n')
    assert not rejected and by_id(splits)["0"].text == "one two, three, end"


def test_rejected_test_rows_are_not_made_up_for_from_training(read, capsys):
    rows = "audio,text,split\n0.wav,a,train\n1.wav,a,train\n2.wav,a,train\n,a,test\n"
    assert read(rows, works=False) == 1
    assert "1 test utterances were rejected, and 0 kept" in capsys.readouterr().err
