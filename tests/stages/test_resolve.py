"""The `resolve` stage decides what `vocab` would, and says why."""

import random

import pytest

from helpers import files_in, stapes
from stapes.config.assignments import as_assignments
from stapes.errors import StapesError
from stapes.families import FAMILIES
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe, recipe_names
from stapes.recipe.origin import FILE
from stapes.recipe.resolved import Resolved
from stapes.stages.resolve import resolve
from stapes.stages.vocab import vocab
from stapes.text.learning import auto_type

RECIPE_OF_FAMILY = {load_recipe(name).family: name for name in sorted(recipe_names(), reverse=True)}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("rnnt", f"vocab.type={kind}") for kind in ("unigram", "bpe", "char", "word")),
        ("translate", ""),
    ],
)
def test_the_vocabulary_is_the_same_with_it_and_without(prepared, tmp_path, name, settings):
    options = f"--data={prepared.data}", f"--recipe={name}", f"--set={settings}"
    assert stapes("resolve", *options, f"--out={tmp_path}/resolved.json") == 0
    with_it = f"--out={tmp_path}/with", f"--resolved={tmp_path}/resolved.json"
    assert stapes("vocab", *options, *with_it) == 0
    assert stapes("vocab", *options, f"--out={tmp_path}/without") == 0
    assert files_in(tmp_path / "with") == files_in(tmp_path / "without")
    assert '"vocab.size": "auto"' in (tmp_path / "with" / FILE).read_text()
    resolved = Resolved.load(tmp_path / "resolved.json")
    assert "vocab.size" in resolved.values and resolved.reasons.keys() == resolved.values.keys()
    assert ("vocab.source.size" in resolved.values) == (name == "translate")


def test_the_size_that_it_decides_is_the_one_that_is_used(prepared, tmp_path):
    recipe = load_recipe("rnnt", "vocab.type=word")
    resolved = resolve(prepared.data, file := tmp_path / "resolved.json", recipe)
    size = len(prepared.vocabulary())
    assert resolved.applied_to(recipe).vocab.size == size
    assert f"{size - 2} words" in resolved.reasons["vocab.size"]
    resolved.values["vocab.size"] = 10
    resolved.save(file)
    assert len(vocab(prepared.data, tmp_path / "vocab", recipe, resolved=file)) == 10


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_resolved(prepared, tmp_path, family):
    recipe = load_recipe(RECIPE_OF_FAMILY[family])
    resolved = resolve(prepared.data, tmp_path / "resolved.json", recipe)
    assert resolved == Resolved.load(tmp_path / "resolved.json")
    has_tokens = "vocab" in recipe.spec.input_stages and recipe.vocab.type != "none"
    assert bool(resolved.values) == (has_tokens and recipe.vocab.size == "auto")


def test_an_open_vocabulary_keeps_to_its_limit_unless_its_characters_need_more():
    rng = random.Random(0)
    texts = [" ".join("".join(rng.choices("abcdefgh", k=6)) for _ in range(9)) for _ in range(4000)]
    unlimited, limited, fewest = (auto_type(texts, most)[2].size for most in (500, 60, 1))
    assert unlimited > limited == 60 > fewest > 2 * 8
    student = Experiment(Params(overrides=as_assignments("decode.lm=lm_lstm")), "rnnt_streaming")
    [lm] = student.others.values()
    assert lm.recipe.vocab.most_subwords == student.recipe.vocab.most_subwords < 500


def test_a_size_that_was_given_is_left_alone(prepared, tmp_path):
    recipe = load_recipe("rnnt", "vocab.size=40")
    assert not resolve(prepared.data, tmp_path / "resolved.json", recipe).values


def test_a_file_for_other_settings_or_data_is_refused(prepared, tmp_path):
    recipe, file = load_recipe("rnnt"), tmp_path / "resolved.json"
    resolved = resolve(prepared.data, file, recipe)
    with pytest.raises(StapesError, match=r"made with vocab\.type=auto.*`stapes resolve`"):
        vocab(prepared.data, tmp_path, load_recipe("rnnt", "vocab.type=char"), resolved=file)
    file.write_text(file.read_text().replace(resolved.made_from, "other"))
    with pytest.raises(StapesError, match="made from other data"):
        vocab(prepared.data, tmp_path, recipe, resolved=file)


def test_a_value_that_its_setting_cannot_have_is_refused():
    with pytest.raises(StapesError, match=r"vocab\.size cannot be many.*`stapes resolve`"):
        Resolved({"vocab.size": "many"}).applied_to(load_recipe("rnnt"))
