import pytest

from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.recipe import load_recipe, recipe_names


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


def test_another_type_starts_its_section_afresh(tmp_path):
    text = "extends: rnnt\nmodel:\n  encoder:\n    width: 64\n    type: lstm"
    encoder = recipe_from(tmp_path, text).model.encoder
    assert (encoder.type, encoder.width, encoder.subsampling) == ("lstm", 64, 2)  # not rnnt's 8
    assert recipe_from(tmp_path, text, "model.encoder.type=lstm").model.encoder == encoder
    changed = recipe_from(tmp_path, text, "model.encoder.repeat=3 model.encoder.type=jasper").model
    assert (changed.encoder.repeat, changed.joiner) == (3, 128)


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
        ("extends: tacotron2\nloss.own_frames.over: 0.5", r"in loss.own_frames, `after` and"),
        ("# nothing", r"sets nothing"),
        ("train: {seed: 2024-13-01}", r"not valid YAML"),
        ("- a list", r"expected settings"),
        ("extends: mine", r"extends itself"),
        ("extends: rnt", r"Did you mean 'rnnt'"),
        ("family: transduser", r"Did you mean 'transducer'"),
        ("model:\n  encoder: {type: lsmt}", r"mine.yaml:2: .*Did you mean 'lstm'"),
        ("model:\n  encoder: {type: [1]}", r"mine.yaml:2: model.encoder.type cannot be"),
        ("model.encoder:\n  type: lstm\n  heads: 4", r"mine.yaml:3: unknown setting 'model.enc"),
        ("model.encoder:\n  type: lstm\n  width: 0", r"mine.yaml:3: model.encoder.width cannot"),
        ("model.encoder:\n  type: jasper\n  prologue: [8, 4, 0]", r"Make 4 odd"),
        ("model: {encoder: lstm}", r"'model.encoder' is a section"),
        ("a: &a {b: *a}", r"aliases repeat"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(StapesError, match=message):
        recipe_from(tmp_path, text)


def test_a_recipe_may_change_two_types_back_to_their_defaults(tmp_path):
    changes = "model: {encoder: {type: conformer}, decoder: {type: transformer}}"
    recipe = recipe_from(tmp_path, f"extends: las\n{changes}")
    assert recipe.model == recipe_from(tmp_path, "family: attention").model


def test_a_text_is_emptied_by_quotes_and_not_by_an_unset_variable():
    recipe = load_recipe("distil", """segment.model='' label.teacher="" audit.model=a""")
    assert (recipe.segment.model, recipe.label.teacher, recipe.audit.model) == ("", "", "a")
    with pytest.raises(StapesError, match="lm= has no value"):
        load_recipe("rnnt", "decode.lm=")


def test_an_apostrophe_within_a_word_is_no_quote():
    [given] = parse_overrides(["decode.hotwords=[O'BRIEN, DON'T GO]"], "--set")
    assert given.value == ["O'BRIEN", "DON'T GO"]


@pytest.mark.parametrize("text", ["train.lr", "=3", "train.lr=", "train.lr='3"])
def test_a_malformed_override_is_refused(text):
    with pytest.raises(StapesError, match="--set"):
        parse_overrides([text], "--set")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("decode.max_tokens=3", "for greedy search"),
        ("decode.chunk=16", "this encoder has none"),
        ("model.encoder.heads=4 decode.left_chunks=2", "Set decode.chunk"),
        ("decode.beam=1 decode.hotwords=[a]", "need a beam search"),
        ("model.encoder.heads=4 decode.chunk=4", "cannot stream"),
        ("decode.hotword_weight=2", "needs decode.hotwords"),
        ("decode.also.long=nbest=2", "only the main search"),
        ("decode.nbest=9", "Raise decode.beam to 9"),
        ("decode.also.wide=baem=20", "decode.also.wide: unknown setting 'baem'. Did you mean"),
        ("decode.also.chunked=chunk=4", "this encoder has none"),
        ("model.encoder.largest_chunk=25", "for attention"),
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


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.reverse_layers=1", "loss.reverse_weight"),
        ("decode.reverse_weight=0.3", "needs model.reverse_layers"),
        ("loss.ctc_weight=0 decode.method=joint", "needs a CTC head"),
        ("decode.method=attention decode.hotwords=[a]", "hear hotwords anywhere"),
        ("decode.also.alone='method=attention ctc_weight=0.2'", "is for joint, rescoring"),
        ("decode.method=attention decode.ctc_weight=0.2", "is for joint, rescoring"),
        ("decode.lm_weight=1", "Set decode.lm"),
        ("decode.beam=1 decode.lm=lm_lstm", "need a beam search"),
        ("decode.lm=lm_lstm decode.also.other=lm=lm_transformer", "only the main search has lm"),
        ("model.sub1.layer=1 loss.sub1.ctc=0.1", "needs all of model.sub1.layer, vocab.sub1.type"),
        ("model.sub2.layer=9 loss.sub2.ctc=0.1 vocab.sub2.type=char", "this encoder has 4 layers"),
        ("loss.sub1.ctc=0.7", "below 1"),
        ("loss.teacher_weight=0.5", "need loss.teacher"),
        ("model.fused_part=logits", "Set model.fused_lm"),
        ("model.initial_lm=lm_lstm", "is for LSTMs"),
        ("batch.window=9", "batch.window does nothing for this model"),
        ("model.decoder.type=lstm model.decoder.discourse=true batch.buckets=2", "does nothing"),
        ("decode.method=ctc_greedy decode.beam=4", "decode.beam is for"),
        ("decode.method=ctc_greedy decode.nbest=2", "need a beam search"),
    ],
)
def test_a_setting_that_no_attention_search_would_use_is_refused(tmp_path, settings, message):
    with pytest.raises(StapesError, match=message):
        recipe_from(tmp_path, "family: attention", settings).check_across_stages()
