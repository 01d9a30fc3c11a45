import math

import pytest
import torch
from random_models import babble, speaking_bundle
from real_tasks import first_batch, reached_by, task_for, terms_of

from helpers import noise, prepare, stapes, write_kaldi
from stapes.task import Context
from stapes.text.vocabulary import Vocabulary
from stapes.training.distributed.world import World
from stapes.training.learner import Learner

ADVERSARIAL, ENCODER = "autoencoder_adversarial", ("listener", "bottleneck")


def test_each_loss_reaches_only_its_own_side(prepared_mels):
    task, _ = task_for(prepared_mels, "", ADVERSARIAL)
    terms = terms_of(task) | task.discriminate(first_batch(task), Context(0, 1, {})).terms
    assert reached_by(terms["discriminator"], task.model) == {"discriminator"}
    assert reached_by(terms["confusion"], task.model) == {*ENCODER, "discriminator"}
    assert reached_by(terms["coarse"], task.model) == {*ENCODER, "voices", "mixer", "decoder"}
    assert set(task.optimized()["discriminator"]) == set(task.model.discriminator.parameters())
    assert not set(task.optimized()["main"]) & set(task.model.discriminator.parameters())
    assert [terms_of(task, step)["confusion"].weight for step in (0, 5, 60)] == pytest.approx(
        [0, task.loss.adversary.value / 2, task.loss.adversary.value]
    )


def test_a_discriminator_that_knows_nothing_has_the_loss_of_chance(prepared_mels):
    task, _ = task_for(prepared_mels, "", ADVERSARIAL)
    for weight in task.model.discriminator.output.parameters():
        torch.nn.init.zeros_(weight)
    per_frame = terms_of(task)["confusion"].total.item() / first_batch(task).lengths.sum().item()
    assert per_frame == pytest.approx(math.log(len(task.model.voices.weight)), rel=1e-4)


def test_both_optimizers_step_and_only_the_discriminator_is_clipped(prepared_mels):
    plain = "train.optimizer.name=sgd train.optimizer.weight_decay=0 train.clip_norm=0"
    settings = (
        f"{plain} train.schedule.warmup=0 train.clip_value=1e-3 train.lr_factors.discriminator=1"
    )
    task, recipe = task_for(prepared_mels, settings, ADVERSARIAL)
    before = {name: weight.detach().clone() for name, weight in task.model.named_parameters()}
    learner = Learner(task, recipe.train, World())
    assert [result.name for result in learner.take_step()] == ["main", "discriminator"]
    moved = {
        name: (weight - before[name]).abs().max().item() / learner.lr
        for name, weight in task.model.named_parameters()
    }
    assert moved["discriminator.output.bias"] == pytest.approx(1e-3, rel=0.01)
    assert moved["decoder.gate.bias"] > 1e-2


def test_conversion_keeps_the_latent_and_changes_the_voice():
    bundle, speech = speaking_bundle(ADVERSARIAL, "", "ab"), babble(6000)
    first, second = (
        bundle.convert(speech, voice, iterations=1, gate_threshold=0.99) for voice in "ab"
    )
    assert len(first) == len(second) > 0 and (first != second).any()


@pytest.mark.parametrize(("latent", "width"), [(0, 96), (5, 5)])
def test_the_latent_is_as_wide_as_asked(latent, width):
    converter = speaking_bundle(ADVERSARIAL, f"model.latent={latent}", "ab").for_inference()
    assert converter.latent(babble(6000)).shape == (6, width)


def test_a_latent_cannot_hide_from_the_discriminator_by_shrinking():
    judge = speaking_bundle(ADVERSARIAL, "model.discriminator_dropout=0", "ab").model.discriminator
    latent, valid = torch.randn(2, 30, 16), torch.ones(2, 30, dtype=torch.bool)
    plain, shrunk = (judge.train()(own, valid) for own in (latent, latent / 10 + 1))
    assert plain.std() > 0.1 and torch.allclose(plain, shrunk, atol=0.01)


def test_accents_come_from_a_column_or_from_kaldis_table(tmp_path, capsys):
    folder = write_kaldi(tmp_path / "kaldi", [(f"u{n}", f"s{n}", "hi", noise(n)) for n in range(8)])
    accents = [f"u{n} {'irish' if n % 2 else 'south african'}" for n in range(8)]
    rows = (f"{folder}/wav/{line.replace(' ', '.wav,hi,', 1)}" for line in accents)
    (tmp_path / "all.csv").write_text("\n".join(["audio,text,accent", *rows]))
    command = "vocab", "--data", tmp_path / "data", "--out", tmp_path, "--recipe", ADVERSARIAL
    prepare(folder, tmp_path / "data")
    assert stapes(*command, "--set", "vocab.voices=accent") == 1
    assert "has no accent" in capsys.readouterr().err
    (folder / "utt2accent").write_text("\n".join(accents))
    for source in (folder, tmp_path / "all.csv"):
        prepare(source, tmp_path / "data")
        assert stapes(*command, "--set", "vocab.voices=accent") == 0
        assert Vocabulary.load(tmp_path).voices == ["irish", "south african"]


def test_a_warm_start_keeps_the_new_corpuss_length_and_takes_no_strangers_voice():
    ours, theirs = (speaking_bundle(ADVERSARIAL, "", voices) for voices in ("ab", "ac"))
    voiced = {"voices.weight", "discriminator.output.weight", "discriminator.output.bias"}
    assert ours.blueprint.tensors_unlike(theirs.blueprint.vocabulary) == voiced
    assert not ours.blueprint.tensors_unlike(ours.blueprint.vocabulary)
    ours.model.longest.fill_(180)
    ours.model.load_state_dict(theirs.model.state_dict())
    assert ours.model.longest == 180
