"""A damaged export is refused by name, and may be replaced by a new one."""

import re
import shutil

import pytest

from helpers import files_in, zero_second_half
from stapes import load
from stapes.errors import StapesError
from stapes.stages.outputs import is_replaceable

DAMAGE = {
    "half zeroed": zero_second_half,
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "missing": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_each_damaged_file_is_refused_by_name_and_stops_no_rerun(reciting, tmp_path, damage):
    folder = shutil.copytree(reciting.folder, tmp_path / "export")
    whole = files_in(folder)
    assert {"model.pt", "units.txt", "onnx/tokens.txt", "torch_export/joiner.pt2"} <= whole.keys()
    for name, content in whole.items():
        DAMAGE[damage](file := folder / name)
        ways_to_load = {folder, file.parent, *([file] if name == "model.pt" else [])}
        for path in ways_to_load if file.name not in ("README.md", "speed.json") else ():
            with pytest.raises(StapesError, match=re.escape(str(file.parent))) as caught:
                load(path)
            assert file.name in str(caught.value)
        assert is_replaceable(folder, "export"), name
        (folder / "export.json").unlink(missing_ok=True)  # as Snakemake does before a rerun
        assert is_replaceable(folder, "export"), name
        file.write_bytes(content)
        (folder / "export.json").write_bytes(whole["export.json"])
