import pytest

from stapes.errors import StapesError
from stapes.files import read_json, replacing, replacing_folder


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
