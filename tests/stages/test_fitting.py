"""Settings that are written as `auto`, and fitted to the corpus."""

import pytest
from random_models import saved, text_bundle
from single_stages import PAUSE, Work

from helpers import ROOT, stapes
from stapes.config import settings_file_tree
from stapes.config.assignments import parse_overrides, to_yaml
from stapes.corpus.manifest import Utterance
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.errors import StapesError
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import Recipe, load_recipe
from stapes.recipe.auto import AUTO, SUBSAMPLING
from stapes.recipe.fitting import fit, fitted
from stapes.recipe.stored import load_stored
from stapes.training.run_folder import Training

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def spoken(texts, seconds):
    return [Utterance(f"u{n}", "", 0, seconds, text, "", "") for n, text in enumerate(texts)]


def prose(lines):
    words = (ROOT / "LICENSE").read_text().lower().split()
    return [" ".join(words[start : start + 8]) for start in range(0, 8 * lines, 8)]


def fit_to(utterances, settings="", start=None, has_gpu=False):
    recipe = load_recipe("rnnt", settings)
    vocabulary = learn_vocabularies(utterances, recipe.vocab)
    return fitted(recipe, fit(recipe, utterances, vocabulary, start, has_gpu)), vocabulary


def test_single_words_become_tokens_where_subwords_would_be_letters():
    recipe, vocabulary = fit_to(spoken(DIGITS * 20, 0.3))
    assert vocabulary.kind == "word" and len(vocabulary) == len(DIGITS) + 2
    # A second has 3.3 tokens, and 12.5 frames.
    assert recipe == load_recipe("rnnt", "train.auto=[] model.initial_blank_share=0.73")


def test_prose_gets_shorter_frames_and_subwords_that_grow_with_the_text():
    recipe, small = fit_to(spoken(prose(100), 3))
    assert small.kind == "unigram" and recipe.model.encoder.subsampling == 4
    assert len(small) < len(fit_to(spoken(prose(100) + prose(150) * 9, 3))[1])
    assert len(small) < len(fit_to(spoken(prose(100), 3), "vocab.type=unigram")[1])


def test_more_speech_gets_fewer_epochs_less_regularisation_and_on_a_gpu_a_larger_model():
    little, much = (spoken(prose(100), seconds) for seconds in (3, 400))
    small, on_cpu = fit_to(little)[0], fit_to(much)[0]
    assert fit_to(little, has_gpu=True)[0] == small
    assert on_cpu.train.max_epochs < small.train.max_epochs
    assert on_cpu.loss.consistency_weight == 0 < small.loss.consistency_weight
    assert on_cpu.batch.seconds > small.batch.seconds
    on_gpu = fit_to(much, has_gpu=True)[0]
    assert on_gpu.model.encoder.width > on_cpu.model.encoder.width == small.model.encoder.width
    assert fit_to(spoken(DIGITS * 20, 12))[0].train.max_epochs == 30


def test_long_transcripts_get_the_guided_loss_unless_another_setting_rules_it_out():
    lines = prose(150)
    long = spoken([" ".join(lines[at : at + 5]) for at in range(0, 150, 5)], 15)
    assert fit_to(long)[0].loss.type == "ctc_guided"
    assert fit_to(spoken(lines, 3))[0].loss.type == "exact"
    assert fit_to(long, "model.monotonic=false")[0].loss.type == "exact"


@pytest.mark.parametrize(("seconds", "factor"), [(0.6, 8), (0.3, 4), (0.15, 2)])
def test_frames_are_made_short_enough_for_the_tokens(seconds, factor):
    utterances = spoken(DIGITS * 20, seconds)
    recipe, vocabulary = fit_to(utterances, "vocab.type=char")
    assert recipe.model.encoder.subsampling == factor
    needed = max(recipe.spec.fewest_frames(vocabulary.encode(word)) for word in DIGITS)
    assert needed <= 100 * seconds / 1.1


def test_a_few_wrong_transcripts_do_not_decide_the_frame_rate():
    wrong = spoken([" ".join(DIGITS * 9)], 0.3)
    assert fit_to(spoken(DIGITS * 20, 0.3) + wrong * 8)[0].model.encoder.subsampling == 8


def test_a_value_that_is_set_wins_even_if_it_is_the_starting_one():
    recipe, _ = fit_to(spoken(prose(100), 3), f"{SUBSAMPLING}=8 train.max_epochs=50")
    assert (recipe.model.encoder.subsampling, recipe.train.max_epochs) == (8, 50)
    assert recipe.augment.time_width == 8


def test_a_warm_start_keeps_the_architecture_of_its_source():
    source = load_recipe("rnnt", "train.auto=[]")
    recipe, _ = fit_to(spoken(prose(100), 3), start=source)
    assert recipe.model.encoder == source.model.encoder and recipe.augment != source.augment
    causal = load_recipe("u2pp")  # its kernel is even, which only a causal encoder can have
    assert fit_to(spoken(prose(100), 3), start=causal)[0].model.encoder.kernel == 9


@pytest.mark.parametrize("setting", ["train.sgd.from_epoch=40", "loss.consistency_warmup=0.1"])
def test_a_choice_yields_to_a_setting_that_it_would_leave_without_effect(setting):
    utterances, key = spoken(prose(100), 150), setting.partition("=")[0]
    assert key in fit_to(utterances)[0].idle() or fit_to(utterances)[0].train.max_epochs < 40
    assert key not in fit_to(utterances, setting)[0].idle()


def test_the_list_survives_a_stages_settings_file_and_yields_to_an_override(tmp_path):
    recipe, file = load_recipe("rnnt"), tmp_path / "settings.yaml"
    file.write_text(to_yaml(settings_file_tree(recipe, [*Recipe.model_fields])))
    assert load_recipe(file).train.auto == recipe.train.auto == tuple(AUTO)
    assert SUBSAMPLING not in load_recipe(file, f"{SUBSAMPLING}=8").train.auto
    file.write_text(file.read_text().replace("max_epochs: 50", "max_epochs: 100"))
    assert "train.max_epochs" not in load_recipe(file).train.auto


def test_another_encoder_inherits_none_of_this_ones():
    assert not any("encoder" in key for key in load_recipe("zipformer").train.auto)
    assert load_recipe("conformer", f"{SUBSAMPLING}=auto").train.auto == (SUBSAMPLING,)


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("lm_lstm", "train.max_epochs=auto", "is for an ASR model"),
        ("rnnt", "train.auto=[train.lr]", "train.lr cannot be auto"),
        ("rnnt", "train.lr=auto", "train.lr cannot be 'auto'"),
    ],
)
def test_what_cannot_be_fitted_is_refused(recipe, settings, message):
    with pytest.raises(StapesError, match=message):
        load_recipe(recipe, settings).check_across_stages()


def test_a_named_language_model_gets_the_same_units(tmp_path):
    overrides = parse_overrides(["decode.lm=lm_lstm"], "test")
    [lm] = Experiment(Params(out=tmp_path, overrides=overrides), "rnnt").others.values()
    assert lm.recipe.vocab.type == "auto"


def test_a_language_models_bundle_with_other_tokens_is_refused_before_training(
    tmp_path, prepared, capsys
):
    lm = saved(text_bundle("lm_lstm"), tmp_path / "lm")
    overrides = parse_overrides([f"decode.lm={lm} features.speeds=[1]"], "test")
    params = Params(corpus=str(prepared.corpus), out=tmp_path, overrides=overrides)
    for stage, job in Experiment(params, "rnnt").jobs.items():
        job.write_settings()
        if stapes(*job.arguments, f"--record={job.record_file}") or stage == "train":
            break
    assert stage == "train" and "has another vocabulary" in capsys.readouterr().err
    assert not (job.root / "runs").exists()


def test_a_run_says_what_it_chose_and_keeps_that_when_the_rules_change(
    tmp_path, capsys, worker_in_process, monkeypatch
):
    work = Work(tmp_path, capsys)
    work.prepare(vocab="vocab.type=char")
    auto = f"{SUBSAMPLING}=auto model.encoder.kernel=auto"
    printed = work.train(f"{auto} {PAUSE}", status=75)
    assert f"{SUBSAMPLING}=4: an open vocabulary" in printed
    monkeypatch.setattr("stapes.text.word_counts.WordCounts.is_closed", True)
    assert "Resuming" in work.train(auto)
    training = Training.load(tmp_path / "train")
    stored = load_stored(training.folder / "inputs")
    assert stored.model.encoder.kernel == training.record["resolved"]["model.encoder.kernel"] == 9
    assert not stored.train.auto
    assert "model.encoder.kernel (auto there)" in work.train(f"{SUBSAMPLING}=auto")
