"""What `resolve`, `bundle`, `export` and `decode` once stored still opens, and is still checked.

`stored_bundling.py` wrote the samples, and `test_stored.py` checks what their bundle computes.
"""

import shutil

import pytest

from helpers import ROOT, files_in, spoken_rows, zero_second_half
from stapes import load
from stapes.errors import StapesError
from stapes.recipe import load_recipe
from stapes.recipe.resolved import Resolved
from stapes.stages.outputs import decode_outputs, is_replaceable
from stapes.stages.vocab import vocab
from stapes.text.vocabulary import Vocabulary

STORED, EARLIER = ROOT / "tests/stored/bundling", ROOT / "tests/stored/2"


def test_the_resolved_settings_give_the_vocabulary_that_they_did(tmp_path):
    assert Resolved.load(STORED / "resolved.json").values == {"vocab.size": 500}
    recipe = load_recipe(EARLIER / "recipe.yaml")
    learnt = vocab(EARLIER / "data", tmp_path, recipe, resolved=STORED / "resolved.json")
    assert learnt.tokens == Vocabulary.load(EARLIER / "vocab").tokens


def test_the_export_gives_its_bundles_text():
    [(_, _, _, samples)] = spoken_rows(1)
    expected = load(STORED / "bundles/with_lm", beam=1).transcribe(samples).text
    assert load(STORED / "export").transcribe(samples).text == expected != ""


@pytest.mark.parametrize(
    ("stage", "folder", "name"),
    [("bundle", "bundles/with_lm", "decode/lm.arpa"), ("export", "export", "units.txt")],
)
def test_their_checksums_still_show_damage(tmp_path, stage, folder, name):
    copy = shutil.copytree(STORED / folder, tmp_path / "copy")
    zero_second_half(copy / name)
    with pytest.raises(StapesError, match=f"{name}: is damaged: its checksum differs"):
        load(copy)
    assert is_replaceable(copy, stage)


def test_the_hypotheses_of_every_search_are_known_as_decodes():
    results = STORED / "results"
    assert results / "decoded/test-wide.hyp" in decode_outputs(results)
    assert decode_outputs(results) == sorted(results / name for name in files_in(results))
