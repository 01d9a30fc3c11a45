"""Digests of source code by its syntax, and of other files by their stamps."""

import os

import pytest

from stapes.errors import StapesError
from stapes.io import code, stamps
from stapes.io.code import code_digest
from stapes.io.digests import file_digest
from stapes.io.stamps import remembered_digest, remembered_digests, remembering

SOURCE = '''\
"""Energies."""
def energy(frame, floor=1):
    """In nepers."""
    if frame:  # it may be empty
        floor += 1
    return log(max(frame, floor), "e")
class Silence:
    pass
'''


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    monkeypatch.setenv("STAPES_CACHE", str(tmp_path / "cache"))

    def digest_of(source, name="energy.py"):
        (tmp_path / name).write_text(source)
        return code_digest([tmp_path / name])

    return digest_of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("it may be empty", "or None"),
        ('"""Energies."""', "# Energies\n\n"),
        ('    """In nepers."""\n', ""),
        ("pass", '"""No speech."""'),
        ('floor), "e")', "floor),\n        'e',\n    )"),
    ],
)
def test_comments_docstrings_and_layout_are_no_edit(digest_of, old, new):
    assert old in SOURCE and digest_of(SOURCE.replace(old, new)) == digest_of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("log", "log10"),
        ("floor=1", "floor=1.0"),
        ("floor=1", "floor=True"),
        ("floor=1", 'floor="1"'),
        ("floor=1", "*, floor=1"),
        ('"e"', '"2"'),
        ("+=", "-="),
        ("    return", "        return"),
    ],
)
def test_any_other_change_is_an_edit(digest_of, old, new):
    assert digest_of(SOURCE.replace(old, new)) != digest_of(SOURCE)


def test_the_digest_is_the_same_in_every_version_of_python(digest_of):
    assert digest_of(SOURCE) == "f6238bbfd5010e8a"  # users who share results must agree on it


def test_a_template_counts_by_its_bytes(digest_of):
    assert digest_of("# 1", "page.html") != digest_of("# 2", "page.html")


def test_a_syntax_error_is_named_with_its_line(digest_of):
    with pytest.raises(StapesError, match=r"energy\.py:5: has a syntax error"):
        digest_of(SOURCE.replace("+= 1", "+="))


def test_the_cache_saves_parsing_and_may_be_damaged(digest_of, tmp_path, monkeypatch):
    expected = digest_of(SOURCE)
    code._syntax_digests.cache_clear()  # as in a new process
    with monkeypatch.context() as patch:
        patch.setattr(code, "_parse", None)
        assert digest_of(SOURCE) == expected
    (tmp_path / "cache" / code.CACHE_FILE).write_text("[1")
    code._syntax_digests.cache_clear()
    assert digest_of(SOURCE) == expected


def test_a_file_is_read_again_only_if_its_stamp_is_new(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", -1)
    (file := tmp_path / "audio").write_text("one")
    with remembering(memo := tmp_path / "memo"):
        first = remembered_digest(file)
    with remembering(memo), monkeypatch.context() as patch:
        patch.setattr(stamps, "file_digest", None)
        paths = [str(file), str(tmp_path), str(tmp_path / "missing")]
        assert remembered_digests(paths, jobs=2) == [first, "", ""]

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # until the clock has ticked
        file.write_text("two")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with remembering(memo):
        assert remembered_digest(file) == file_digest(file) != first


def test_a_file_that_was_just_written_is_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", 3600)
    (file := tmp_path / "audio").write_text("one")
    with remembering(tmp_path / "memo"):
        assert remembered_digest(file) == file_digest(file)
    assert not (tmp_path / "memo").exists()
