import pytest

from stapes.config import parse_overrides
from stapes.errors import StapesError
from stapes.pipeline.recipe import load_recipe, recipe_names


def recipe_from(tmp_path, text, *overrides):
    (tmp_path / "mine.yaml").write_text(text)
    return load_recipe(tmp_path / "mine.yaml", parse_overrides(overrides, "--set"))


@pytest.mark.parametrize("name", recipe_names())
def test_shipped_recipes_are_consistent(name):
    recipe = load_recipe(name)
    recipe.check_across_stages()
    assert recipe.train.max_epochs >= recipe.average.count


def test_values_are_yaml_1_2(tmp_path):
    recipe = recipe_from(tmp_path, "train: {lr: 1e-3, max_epochs: 010, metric: no}")
    assert (recipe.train.lr, recipe.train.max_epochs, recipe.train.metric) == (0.001, 10, "no")


def test_overrides_beat_the_recipe_which_beats_its_parent(tmp_path):
    text = "extends: rnnt\ntrain: {seed: 1, max_epochs: 2}"
    recipe = recipe_from(tmp_path, text, "train.seed=7 +features.speeds=[0.8, 1]")
    assert (recipe.train.seed, recipe.train.max_epochs) == (7, 2)
    assert recipe.features.speeds == (0.8, 1)
    assert recipe.model == load_recipe("rnnt").model


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  max_epoch: 3", r"mine.yaml:2: .*Did you mean 'train.max_epochs'"),
        ("\ntrian:\n  lr: 3", r"mine.yaml:3: .*Did you mean 'train.lr'"),
        ("train:\n  optimizer: {lr: 3}", r"Did you mean 'train.lr'"),
        ("train:\n  lr: fast", r"mine.yaml:2: train.lr cannot be 'fast'"),
        ("train:\n  lr: .nan", r"train.lr cannot be nan"),
        ("train:\n  max_epochs: true", r"not a switch"),
        ("train: 3", r"'train' is a section"),
        ("vocab: {size: 0}", r"vocab.size cannot be 0"),
        ("features: {high_hz: 9000}", r"mine.yaml:1: .*within 8000 Hz"),
        ("train: {}\ntrain: {}", r"mine.yaml:2: not valid YAML"),
        ("train:\n\tlr: 1", r"mine.yaml:2: not valid YAML"),
        ("loss: {band: 9}", r"loss.type=pruned"),
        ("train: {schedule: {warmup: 0.9, hold: 0.2}}", r"within 1"),
        ("# nothing", r"sets nothing"),
        ("train: {seed: 2024-13-01}", r"not valid YAML"),
        ("- a list", r"expected settings"),
        ("extends: mine", r"extends itself"),
        ("extends: rnt", r"Did you mean 'rnnt'"),
        ("family: transduser", r"Did you mean 'transducer'"),
        ("a: &a {b: *a}", r"aliases repeat"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(StapesError, match=message):
        recipe_from(tmp_path, text)


@pytest.mark.parametrize("text", ["train.lr", "=3", "train.lr=", "train.lr='3"])
def test_a_malformed_override_is_refused(text):
    with pytest.raises(StapesError, match="--set"):
        parse_overrides([text], "--set")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("batch.mix.other=1", "prepare.also.other"),
        ("train.schedule.power=2 train.schedule.name=cosine", "does nothing with cosine"),
        ("train.optimizer.momentum=0.5", "does nothing with muon"),
        ("train.schedule.warmup=4000", "4000steps"),
        ("train.sgd.decay=0.1", "train.sgd.from_epoch"),
        ("augment.speed=0.1", "features.speeds"),
        ("loss.ctc_weight=0 loss.consistency_weight=0 decode.ctc_weight=0.3", "needs a CTC head"),
        ("decode.beam=1 decode.ctc_weight=0.3", "ranks a beam"),
        ("decode.max_symbols=3", "decode.beam=1"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, message):
    with pytest.raises(StapesError, match=message):
        load_recipe("rnnt", parse_overrides([settings], "--set")).check_across_stages()
