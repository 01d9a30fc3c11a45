"""Text files in the forms that they are saved in, and tables whatever their columns mean."""

import bz2
import csv
import gzip
import io
import lzma
import os
import random
from pathlib import Path

import pytest

from stapes.errors import StapesError
from stapes.io.tables import find_table, rows_without_header
from stapes.io.text_files import BLOCK, raw_lines, read_text

LINES = ["café\u2028你好\x85\x0c😀", "", " two\u00a0", *(f"ligne n° {n}" for n in range(9000))]
TEXT = "".join(f"{line}\n" for line in LINES)
SAVED = {
    "plain": TEXT.encode(),
    "no last line end": TEXT[:-1].encode(),
    "marked": TEXT.encode("utf-8-sig"),
    "little-endian": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": f"\ufeff{TEXT}".encode("utf-16-be"),
    "CR": TEXT.replace("\n", "\r").encode(),
    "CR CR LF": TEXT.replace("\n", "\r\r\n").encode(),
    "gzip": gzip.compress(TEXT.encode("utf-16")),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode(), preset=0),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_the_content_decides_how_a_file_is_read(tmp_path, form, name):
    (tmp_path / name).write_bytes(SAVED[form])
    assert list(raw_lines(tmp_path / name)) == list(enumerate(LINES, 1))
    assert read_text(tmp_path / name).rstrip("\n") == TEXT[:-1]


@pytest.mark.parametrize("end", ["\r\n", "\r\r\n"])
@pytest.mark.parametrize("before", [1, 2])
def test_a_line_end_may_lie_across_two_blocks(tmp_path, end, before):
    (tmp_path / "a").write_bytes(f"{'a' * (BLOCK - before)}{end}b{end}".encode())
    assert [len(line) for _, line in raw_lines(tmp_path / "a")] == [BLOCK - before, 1]


def test_a_stray_carriage_return_ends_no_line(tmp_path):
    (tmp_path / "a").write_bytes(b"one\rmore\ntwo\n")
    assert list(raw_lines(tmp_path / "a")) == [(1, "one more"), (2, "two")]


def test_a_pipe_gives_each_line_as_it_comes():
    reading, writing = os.pipe()
    os.write(writing, b"first line\n")
    lines = raw_lines(Path(f"/dev/fd/{reading}"))
    assert next(lines) == (1, "first line")
    os.write(writing, b"second")
    os.close(writing)
    assert list(lines) == [(2, "second")]
    os.close(reading)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SAVED["plain"] + "é\n".encode("cp1252"), f"a:{len(LINES) + 1}: not UTF-8"),
        ("text\n".encode("utf-16-le"), "a:1: not UTF-8"),
        *((SAVED[form][:-50], "a: is damaged") for form in ("gzip", "bzip2", "xz")),
        (SAVED["gzip"][:99] + bytes(999), "a: is damaged"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused_with_its_place(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    for read in (read_text, lambda path: list(raw_lines(path))):
        with pytest.raises(StapesError, match=message):
            read(tmp_path / "a")


def cells_of(text):
    table = find_table(enumerate(text.split("\n"), 1), lambda names: names[:2] == ["a", "b"])
    return [row if isinstance(row, str) else list(row.values()) for _, row in table.rows("b")]


@pytest.mark.parametrize("separator", "\t,;|")
def test_what_pythons_csv_writes_is_read_back(separator):
    choose = random.Random(0)
    words = ["one", "two,", "three;", '"four"', 'fi"ve', "six\n", "\n\nseven", "八"]
    rows = [
        [" ".join(choose.choices(words, k=choose.randint(1, 6))).strip() for _ in range(3)]
        for _ in range(300)
    ]
    rows = [[cell.replace(" \n", "\n") for cell in row] for row in rows]
    rows.append(["long", "\n".join(["thirty thousand words"] * 10_000), "last"])
    writer = csv.writer(stream := io.StringIO(), delimiter=separator, lineterminator="\n")
    writer.writerows([["a", "b", "c"], *rows])
    assert cells_of(stream.getvalue()) == rows


@pytest.mark.parametrize("separator", ["\t", ",", ";", ", "])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("apart", [1, 10, 50])
def test_a_quotation_over_several_rows_leaves_them_rows(separator, column, apart):
    rows = [[f"left {n}", f"right {n}"] for n in range(60)]
    rows[3][column], rows[3 + apart][column] = '"Stop. He said', 'and stay away."'
    lines = list(map(separator.join, rows))
    assert cells_of("\n".join([f"a{separator}b", *lines])) == rows
    if separator != ", ":  # only a header can show that the spaces belong to the separator
        assert [cells for _, cells in rows_without_header(enumerate(lines), separator, 2)] == rows


def test_a_quotation_may_run_into_the_next_cell_of_a_tsv():
    assert cells_of('a\tb\n"Stop\tHalt"') == [['"Stop', 'Halt"']]


def test_without_a_header_only_a_spreadsheets_quotes_are_taken_off():
    lines = ['"Hi."\t"say ""no"""', '"two', 'lines"\tzwei']
    assert list(rows_without_header(enumerate(lines, 1), "\t", 2)) == [
        (1, ['"Hi."', 'say "no"']),
        (2, ["two\nlines", "zwei"]),
    ]
