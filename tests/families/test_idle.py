"""Settings that a recipe's other values leave without effect."""

import pytest
import torch
from real_tasks import task_for
from toy_tasks import Killed, Regression, killed_at, trainer_for, weights_of

from helpers import ROOT, stapes
from stapes.config.assignments import parse_overrides, to_yaml
from stapes.errors import StapesError
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import Recipe, load_recipe, recipe_names
from stapes.recipe.sections import SECTIONS
from stapes.training.distributed.slurm import nodes_of_step
from stapes.training.distributed.world import World
from stapes.training.learner import Learner
from stapes.training.loop import Trainer

# What switches a feature off, and a setting of that feature.
OF_TRAINER = [
    ("max_epochs=3", "sgd.from_epoch=4"),
    ("max_epochs=3 train.sgd.from_epoch=3", "sgd.decay=0.1"),
    ("max_epochs=3", "best_from_epoch=4"),
    ("max_epochs=3", "stop.patience=3"),
    ("max_epochs=3", "keep.every=4"),
    ("lora.rank=0", "lora.alpha=4"),
    ("max_steps=12", "max_epochs=2"),
    ("validation.every=0", "validation.from_epoch=2"),
    ("freeze=['\"0\"']", "freeze_for.0=0.5"),
    ("sgd.from_epoch=1", "optimizer.name=lamb"),
    ("sgd.from_epoch=1", "schedule.warmup=0.5"),
    ("schedule.power=0", "schedule.hold=0.5"),
    ("schedule.power=0", "schedule.min_lr=1e-3"),
    ("max_epochs=3 train.schedule.hold=3epochs", "schedule.power=2"),
    ("max_epochs=3 train.schedule.hold=3epochs", "schedule.name=exponential"),
    ("sgd.from_epoch=3 train.schedule.hold=2epochs", "schedule.min_lr=1e-3"),
    ("optimizer.weight_decay=0", "optimizer.decay_vectors=true"),
    ("freeze=['\"0\"']", "lr_factors.0=5"),
    ("clip_norm=0.1", "clip_value=0.1"),
    ("faults.explosion_factor=0", "faults.max_rollbacks=9"),
]
OF_MODELS = [
    ("rnnt", "augment.frequency_masks=0", "augment.frequency_width=9"),
    ("rnnt", "augment.time_masks_per_second=0", "augment.time_width=9"),
    ("rnnt", "augment.time_masks_per_second=0", "augment.time_share=0.01"),
    ("rnnt", "loss.consistency_weight=0", "loss.consistency_warmup=0.5"),
    ("las", "loss.ctc_weight=0 decode.method=attention", "loss.separately=true"),
    ("waveglow", "model.exit_channels=0", "model.exit_every=2"),
    ("waveglow", "model.flows=3", "model.exit_channels=6"),
    ("tacotron2", "model.convolutions=0", "model.dropout=0.3"),
    ("autoencoder", "model.decoder.postnet_layers=1", "model.decoder.postnet=9"),
    ("tacotron2", "train.max_epochs=1", "loss.drop_frames.after=2epochs"),
    ("denoiser", "loss.adversary_after=1", "loss.adversary_weight=3"),
    ("denoiser", "train.max_epochs=1", "loss.adversary_after=2epochs"),
    ("denoiser", "model.sample_rate=8000", "augment.lowest_rate=8000"),
]
OTHERS = [
    ("rnnt", "train.minutes=3", "train.max_epochs=2"),
    *(
        (name, "train.seed=0", "train.log.picture_epochs=1")
        for name in ("rnnt", "jasper", "lm_lstm", "skip_thought")
    ),
    ("waveglow", "train.seed=0", "train.log.error_rate_every=1"),
    ("lm_lstm", "train.seed=0", "train.validation.search=greedy"),
    ("rnnt", "train.ema=0", "train.validation.live=true"),
    ("rnnt", "train.clip_norm=0", "train.clip_norm_in=[encoder]"),
    ("rnnt", "train.precision=bf16", "train.max_loss_scale=512"),
    ("rnnt", "train.max_epochs=2", "train.checkpoint.keep_epochs=[3]"),
    ("las", "loss.sampling=0", "loss.sampling_over=0.5"),
    ("rnnt", "augment.noise.folder=. augment.noise.chance=0", "augment.noise.snr_db=[0,1]"),
    ("rnnt", "export.formats=[]", "export.check_utterances=3"),
]


def recipe_with(name, *sources):
    given = (parse_overrides([text], f"source{number}") for number, text in enumerate(sources, 1))
    return load_recipe(name, [assignment for source in given for assignment in source])


@pytest.fixture
def plain(tmp_path):
    (file := tmp_path / "plain.yaml").write_text("train: {max_epochs: 4, lr: 0.02}")
    return file


@pytest.mark.parametrize(
    ("name", "off", "chosen"),
    [*((None, f"train.{off}", f"train.{key}") for off, key in OF_TRAINER), *OF_MODELS, *OTHERS],
)
def test_a_chosen_setting_without_effect_is_refused(name, off, chosen, plain):
    key = chosen.partition("=")[0]
    recipe_with(name or plain, off).check_across_stages()
    for sources in ([f"{off} {chosen}"], [off, chosen]):
        recipe = recipe_with(name or plain, *sources)
        with pytest.raises(StapesError, match=rf"^source\d: {key} does nothing: .*\.$"):
            recipe.check_across_stages()
    assert key in recipe.idle()
    type(recipe).model_validate(recipe.without_idle().model_dump()).check_across_stages()


@pytest.mark.parametrize(("off", "chosen"), OF_TRAINER)
def test_removing_it_from_a_run_under_way_changes_no_weight(off, chosen, plain, tmp_path):
    before = recipe_with(plain, f"train.{off} train.{chosen}")
    after = recipe_with(plain, f"train.{off}")
    assert before.without_idle() == after.without_idle()

    def train(task, folder, recipe):
        (tmp_path / folder).mkdir(exist_ok=True)
        Trainer(task, recipe.train, World(), tmp_path / folder).run()
        return weights_of(task)

    with pytest.raises(Killed):
        train(killed_at(Regression(), 7), "cut", before)
    assert train(killed_at(Regression(), 0), "cut", after).equal(
        train(Regression(), "whole", before)
    )


@pytest.mark.parametrize(("name", "off", "chosen"), OF_MODELS)
def test_a_model_has_the_same_loss_and_gradient_without_it(
    name, off, chosen, prepared, prepared_mels, tmp_path
):
    small = "batch.utterances=1 train.precision=fp32 train.optimizer.name=adamw"
    recipe = recipe_with(name, f"{small} {off} {chosen}")
    (file := tmp_path / "plain.yaml").write_text(to_yaml(recipe.without_idle().model_dump()))
    found = []
    for settings, source in ((f"{small} {off} {chosen}", name), ("", file)):
        data = prepared_mels if recipe.features.type == "tacotron" else prepared
        task, built = task_for(data, settings, source)
        [result] = Learner(task, built.train, World()).take_step()
        found.append((result.loss, result.gradient_norm))
    assert found[0] == found[1] and torch.tensor(found).isfinite().all()


@pytest.mark.parametrize("name", recipe_names())
def test_a_shipped_recipe_takes_a_short_trial_and_no_masks(name):
    masks = "augment.frequency_masks=0 augment.time_masks=0 augment.time_masks_per_second=0"
    recipe = recipe_with(name, f"train.max_epochs=1 train.log.picture_epochs=0 {masks}")
    recipe.check_across_stages()
    for size in (recipe, load_recipe(name)):  # nor does a small corpus make its lengths a mistake
        size.refuse_idle_in_run(steps_per_epoch=1, processes=1)


def test_a_later_source_may_switch_off_what_an_earlier_one_chose(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("extends: rnnt\ntrain.sgd.from_epoch: 40")
    recipe_with(file, "train.max_epochs=3").check_across_stages()
    recipe_with("rnnt", "train.sgd.from_epoch=60", "train.max_epochs=70").check_across_stages()
    file.write_text("extends: rnnt\ntrain.sgd.from_epoch: 60")
    with pytest.raises(StapesError, match=r"mine\.yaml:2: train\.sgd\.from_epoch does nothing"):
        recipe_with(file, "train.max_epochs=3").check_across_stages()


def test_a_copy_of_a_shipped_recipe_may_switch_off_what_it_came_with(tmp_path):
    text = (ROOT / "recipes/jasper.yaml").read_text().replace("masks: 2", "masks: 0")
    (file := tmp_path / "jasper.yaml").write_text(text)
    load_recipe(file).check_across_stages()
    file.write_text(text.replace("frequency_width: 6", "frequency_width: 7"))
    with pytest.raises(StapesError, match="frequency_width does nothing"):
        load_recipe(file).check_across_stages()


def handed_to_training(recipe, folder):
    tree = recipe.sections(*SECTIONS["train"]) | recipe.note_for_training()
    (folder / "train.yaml").write_text(to_yaml(tree))
    return load_recipe(folder / "train.yaml")


def test_a_file_that_stapes_wrote_is_never_refused_but_what_is_set_over_it_is(tmp_path):
    recipe = recipe_with("rnnt", "train.sgd.from_epoch=60 train.log.picture_epochs=1")
    handed_to_training(recipe, tmp_path).check_for_training()
    (stored := tmp_path / "recipe.yaml").write_text(to_yaml(recipe.sections(*Recipe.model_fields)))
    load_recipe(stored).check_across_stages()
    with pytest.raises(StapesError, match="best_from_epoch does nothing"):
        recipe_with(stored, "train.best_from_epoch=99").check_for_training()


@pytest.mark.parametrize(
    ("name", "chosen", "later"),
    [
        ("denoiser", "loss.adversary_after=60steps", "train.max_epochs=5"),
        ("tacotron2", "loss.drop_frames.after=600steps", "batch.seconds=64"),
        ("rnnt", "train.log.profile_from_step=501", "train.accumulate=2"),
        ("rnnt", "train.gradient_compression=fp16 train.processes=1", "train.processes=1"),
    ],
)
def test_what_depends_on_the_size_of_the_run_is_judged_at_its_start(name, chosen, later, tmp_path):
    recipe = recipe_with(name, chosen)
    recipe.check_across_stages()
    for seen in (recipe, handed_to_training(recipe, tmp_path)):
        seen.refuse_idle_in_run(steps_per_epoch=11, processes=2)
        with pytest.raises(StapesError, match=f"{chosen.partition('=')[0]} does nothing"):
            seen.refuse_idle_in_run(steps_per_epoch=10, processes=1)
    inherited = recipe_with(name, chosen, later)
    for seen in (inherited, handed_to_training(inherited, tmp_path)):
        seen.refuse_idle_in_run(steps_per_epoch=10, processes=1)


def test_compression_is_refused_for_one_process_unless_the_run_has_begun(tmp_path):
    check = recipe_with("rnnt", "train.gradient_compression=fp16")
    with pytest.raises(StapesError, match="one process exchanges no gradients"):
        trainer_for(Regression(), tmp_path).run({}, check.refuse_idle_in_run)
    with pytest.raises(Killed):
        trainer_for(killed_at(Regression(), 7), tmp_path).run()
    assert len(trainer_for(Regression(), tmp_path).run({}, check.refuse_idle_in_run)) == 3


def test_a_job_whose_other_nodes_would_stand_idle_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    monkeypatch.delenv("SLURM_STEP_ID", raising=False)
    with pytest.raises(StapesError, match="srun --ntasks-per-node=1"):
        nodes_of_step()
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    assert nodes_of_step() is None


def test_the_engines_and_the_train_stage_refuse_before_any_step(
    prepared, tmp_path, capsys, worker_in_process
):
    def experiment(settings):
        overrides = parse_overrides([settings], "set")
        params = Params(corpus=str(prepared.corpus), out=tmp_path, overrides=overrides)
        return Experiment(params, str(prepared.recipe))

    with pytest.raises(StapesError, match=r"train\.best_from_epoch does nothing"):
        experiment("train.best_from_epoch=3")
    train = [*prepared.train[1:], "--out", tmp_path / "train"]
    assert stapes(*train, "--set=train.best_from_epoch=3") == 1
    assert "--set: train.best_from_epoch does nothing" in capsys.readouterr().err

    (late := experiment("train.log.profile_from_step=9000")).write_settings()
    assert stapes(*train, "--recipe", late.jobs["train"].settings_file) == 1
    assert "train.log.profile_from_step does nothing" in capsys.readouterr().err
    assert not list(tmp_path.rglob("checkpoint.safetensors"))
