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
