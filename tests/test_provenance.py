import pytest

from stapes.io.provenance import portable


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{root}/project/exp/model", "exp/model"),
        ("corpus={root}/Ann Smith/calls (v2).csv out=exp", "corpus=.../calls (v2).csv out=exp"),
        ("{root}/Ann Smith/gone.wav: no such file", ".../gone.wav: no such file"),
        ("its id is also at /mnt/ann/a.csv:12. Rename", "its id is also at .../a.csv:12. Rename"),
        ("'set=decode.lm=../../ann/words.arpa'", "'set=decode.lm=.../words.arpa'"),
        (r"C:\Users\ann\a.wav", ".../a.wav"),
        ("[~ann/noise, file:///home/ann/b.wav]", "[.../noise, .../b.wav]"),
    ],
)
def test_paths_tell_nothing_of_the_machine(tmp_path, monkeypatch, text, expected):
    (tmp_path / "Ann Smith").mkdir()
    (tmp_path / "Ann Smith/calls (v2).csv").touch()
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    assert portable(text.format(root=tmp_path)) == expected


@pytest.mark.parametrize(
    "text",
    ["and/or 1/2 </s> /a/ { a / b }", "https://example.org/a/b", "../calls.csv", "data/a/b.wav"],
)
def test_other_text_stays(text):
    assert portable(text) == text
