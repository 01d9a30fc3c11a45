import os
from functools import partial
from pathlib import Path

import pytest

from stapes.errors import StapesError
from stapes.io import files
from stapes.io.files import read_json, replacing, replacing_folder, write_text


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(OSError), replacing(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_a_folder_with_the_users_own_files_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(StapesError, match=r"thesis\.tex"), replacing_folder(tmp_path, ["model.*"]):
        pass
    assert (tmp_path / "thesis.tex").exists()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "bundle.json").write_text('{"version": 2}')
    with pytest.raises(StapesError, match="Upgrade Stapes"):
        read_json(tmp_path / "bundle.json", 1)


NEEDS = {"name": str, "note?": str, "sets": {"*": {"seconds": float, "files": list[str]}}}


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b'{"name": "a", "sets": {"dev": {"seco', "not a JSON object"),
        (bytes(40), "not a JSON object"),
        (b"{}", "it has no 'name'"),
        (b'{"name": "a", "note": 3, "sets": {}}', "its 'note' is not"),
        (b'{"name": "a", "sets": []}', "its 'sets' is not"),
        (b'{"name": "a", "sets": {"dev": {"seconds": 1}}}', "it has no 'sets.dev.files'"),
        (b'{"name": "a", "sets": {"dev": {"seconds": "1", "files": []}}}', "'sets.dev.seconds'"),
        (b'{"name": "a", "sets": {"dev": {"seconds": 1, "files": [1]}}}', "'sets.dev.files'"),
    ],
)
def test_damaged_json_is_refused_with_its_name_and_the_remedy(tmp_path, content, fault):
    (file := tmp_path / "index.json").write_bytes(content)
    with pytest.raises(StapesError, match=rf"index\.json: .*{fault}.* Make it again\.$"):
        read_json(file, needs=NEEDS, remedy="Make it again.")


def test_json_may_hold_more_than_is_needed_but_not_nothing(tmp_path):
    text = '{"name": "a", "more": 1, "sets": {"dev": {"seconds": NaN, "files": ["b"]}}}'
    (file := tmp_path / "index.json").write_text(text)
    assert read_json(file, needs=NEEDS)["more"] == 1
    file.write_text("{}")
    with pytest.raises(StapesError, match=r"index\.json: is an empty"):
        read_json(file)


def in_child(work):
    """Fork a process that does the work, and ends without cleaning up."""
    if not (child := os.fork()):
        try:
            work()
        finally:
            os._exit(0)
    return child


def die_writing(path):
    def work():
        with replacing(path) as scratch:
            scratch.write_text("half")
            os._exit(0)

    os.waitpid(in_child(work), 0)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_next_write_clears_a_killed_writers_files_without_listing_the_folder(
    tmp_path, monkeypatch
):
    die_writing(tmp_path / "first")
    assert list(tmp_path.glob(".first.*.partial"))
    listed = []
    for name in ("listdir", "scandir"):
        function = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, f=function: listed.append(str(path)) or f(path))
    write_text(tmp_path / "second", "whole")
    assert listed and str(tmp_path) not in listed
    assert names_in(tmp_path) == ["second"]


def test_a_live_writers_files_are_left_alone(tmp_path):
    with replacing(tmp_path / "out") as scratch:
        scratch.write_text("slow")
        os.waitpid(in_child(lambda: write_text(tmp_path / "out", "quick")), 0)
        assert (tmp_path / "out").read_text() == "quick"
    assert (names_in(tmp_path), (tmp_path / "out").read_text()) == (["out"], "slow")


def test_another_hosts_files_stay_until_they_have_long_been_idle(tmp_path, monkeypatch):
    die_writing(tmp_path / "first")  # as a live one looks, where each node has its own locks
    monkeypatch.setattr(files, "HOST", "0" * 8)
    write_text(tmp_path / "second", "whole")
    assert list(tmp_path.glob(".first.*.partial"))
    monkeypatch.setattr(files, "ABANDONED_SECONDS", -1)
    write_text(tmp_path / "second", "whole")
    assert names_in(tmp_path) == ["second"]


def test_many_writers_share_a_folder(tmp_path):
    def work(name):
        for count in range(50):
            write_text(tmp_path / name, str(count))

    for child in [in_child(partial(work, name)) for name in "abc"]:
        os.waitpid(child, 0)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        "abc", "49"
    )


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_while_a_folder_is_replaced_loses_nothing(tmp_path, monkeypatch, can_exchange):
    write_text(tmp_path / "model/weights", "old")
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)

    def work():
        with replacing_folder(tmp_path / "model", ["weights"]) as scratch:
            (scratch / "weights").write_text("new")
            Path.replace = files._tidy = lambda *_: os._exit(0)

    os.waitpid(in_child(work), 0)
    assert len(names_in(tmp_path)) > 1
    write_text(tmp_path / "other", "")
    assert names_in(tmp_path) == ["model", "other"]
    assert (tmp_path / "model/weights").read_text() == ("new" if can_exchange else "old")


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StapesError, match="a device or a pipe"):
        write_text(tmp_path / "pipe", "text")
