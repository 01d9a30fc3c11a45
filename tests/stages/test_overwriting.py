import os
from pathlib import Path

import pytest

from stapes.errors import StapesError
from stapes.stages.overwriting import check_outputs, mark_as_result


@pytest.mark.parametrize("name", ["talk.txt", "new/../talk.txt", "soft", "hard", "here/talk.txt"])
def test_an_input_is_never_an_output_under_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("talk.txt").write_text("by hand")
    os.symlink("talk.txt", "soft")
    os.link("talk.txt", "hard")
    os.symlink(".", "here")
    with pytest.raises(StapesError, match=r"talk\.txt: is an input"):
        check_outputs([Path(name)], ["missing.txt", tmp_path / "talk.txt"], overwrite=True)


def test_a_result_may_be_replaced_until_it_is_edited(tmp_path):
    (file := tmp_path / "talk.txt").touch()  # as mktemp leaves it
    check_outputs([file], [], overwrite=False)
    file.write_text("open the door")
    with pytest.raises(StapesError, match="give --overwrite"):
        check_outputs([file], [], overwrite=False)
    mark_as_result(file)
    check_outputs([file], [], overwrite=False)
    file.write_text("open the gate")
    with pytest.raises(StapesError, match="give --overwrite"):
        check_outputs([file], [], overwrite=False)
    check_outputs([file], [], overwrite=True)
