import numpy as np
import pytest
import torch
from random_models import babble, speaking_bundle
from real_tasks import first_batch, reached_by, task_for, terms_of
from torch.nn import functional as F

from stapes.config.spans import RunLength
from stapes.families.denoiser.model import log_spectra
from stapes.synthesis.recordings import denoised
from stapes.task import Context
from stapes.training.distributed.world import World
from stapes.training.learner import Learner

SMALL = "model.width=8 batch.seconds=1.5"
PARTS = [f"generator.{name}" for name in ("wavenet", "postnet_head")]


def updates_at(task, step):
    return task.updates(Context(step, 1, {}, run=RunLength(10, 10)))


def test_the_three_stages_follow_each_other(prepared):
    task, _ = task_for(
        prepared, f"{SMALL} loss.postnet_after=2epochs loss.fidelity_weight=0", "denoiser"
    )
    names = [[update.name for update in updates_at(task, step)] for step in (19, 20, 89, 90)]
    assert names == [["main"], ["postnet"], ["postnet"], ["generator", "discriminator"]]
    torch.nn.init.normal_(task.model.generator.head.weight)
    assert "generator.postnet_head" not in reached_by(
        terms_of(task, 0)["spectra"], task.model, PARTS
    )
    assert reached_by(terms_of(task, 50)["waveform"], task.model, PARTS) >= set(PARTS)
    assert list(terms_of(task, 95)) == ["adversarial"]


def test_the_adversarial_losses_are_cross_entropies_of_being_fake(prepared):
    task, _ = task_for(prepared, SMALL, "denoiser")
    batch, at = first_batch(task), Context(99, 1, {})
    generating, judging = (update.objective(batch, at).terms for update in updates_at(task, 99))
    real, fake = map(
        torch.sigmoid, task.model.discriminator(batch.clean, task.model.generator(batch.noisy))
    )

    def error(chances, label):
        return F.binary_cross_entropy(
            chances, torch.full_like(chances, label), reduction="sum"
        ).item()

    assert generating["adversarial"].total.item() == pytest.approx(error(fake, 0))
    assert judging["discriminator"].total.item() == pytest.approx(
        (error(real, 0) + error(fake, 1)) / 2
    )
    assert reached_by(judging["discriminator"], task.model) == {"discriminator"}
    assert [term.weight for term in generating.values()] == [0.02, 1, 300]


def test_the_discriminators_have_their_own_rate(prepared):
    settings = f"{SMALL} loss.adversary_after=0 train.lr_factors.discriminator=100 train.lr=1e-6"
    task, recipe = task_for(prepared, f"{settings} train.schedule.warmup=0", "denoiser")
    biases = task.model.generator.head.bias, task.model.discriminator.spectral[-1].bias
    before = [bias.detach().clone() for bias in biases]
    Learner(task, recipe.train, World()).take_step()
    moved = [(bias - old).abs().max().item() for bias, old in zip(biases, before, strict=True)]
    assert moved == pytest.approx([1e-6, 1e-4], rel=0.01)  # Adam's first step is its rate


def test_the_spectra_hold_each_resolution_without_its_last_bin():
    audio = babble(2400)
    spectra = log_spectra(audio[None], 800)
    assert spectra.shape == (1, 3, 400, 12)
    frame = (
        audio.numpy()[1050 - 100 : 1050 + 100] * np.hanning(201)[:-1]
    )  # the 21st of the shortest
    assert spectra[0, 2, 1::4, 5].numpy() == pytest.approx(
        np.log(np.abs(np.fft.rfft(frame))[:-1]), abs=0.01
    )


@pytest.mark.parametrize(
    "settings", ["", "model.level_seconds=0 model.residual=false model.group=3"]
)
@pytest.mark.parametrize("block", [200, 1500])
def test_blocks_give_what_one_pass_does(settings, block):
    denoiser = speaking_bundle("denoiser", f"model.width=8 {settings}").for_inference()
    audio = babble(100_001)
    whole = denoiser.generator(audio[None])[0]
    assert not whole.allclose(audio, atol=1e-3)
    denoiser.block = block * denoiser.generator.group
    assert denoiser(audio).allclose(whole, atol=1e-5)
    streamed = np.concatenate(list(denoised(denoiser, np.array_split(audio.numpy(), 37))))
    assert np.abs(streamed - whole.numpy()).max() < 1e-5


def test_with_its_own_level_it_treats_loud_and_quiet_alike():
    bundle, audio = speaking_bundle("denoiser", "model.width=8"), babble(8000)
    assert np.abs(bundle.denoise(audio / 10) * 10 - bundle.denoise(audio)).max() < 1e-3
    assert len(bundle.denoise(audio[:0])) == 0 and len(bundle.denoise(audio[:5])) == 5


def test_the_noise_is_fresh_in_each_epoch_and_the_target_is_the_recording(prepared):
    settings = "augment.steady.chance=1 augment.steady.level_db=[-30,-30] augment.steady.tilt_db=0"
    stream = task_for(prepared, settings, "denoiser")[0].streams["main"]
    plans = [stream.epoch_batches(0, epoch) for epoch in (1, 1, 2)]
    first, same, other = (stream.load(plan[0]) for plan in plans)
    assert first.noisy.equal(same.noisy) and not first.noisy.equal(other.noisy)
    assert (first.noisy - first.clean).std().item() == pytest.approx(10 ** (-30 / 20), rel=0.02)
    seconds = sum(utterance.duration for utterance in stream.utterances)
    assert 0.75 * sum(map(len, plans[0])) == pytest.approx(seconds, rel=0.1)


def test_autocast_does_not_round_the_audio():
    generator = speaking_bundle(
        "denoiser", "model.residual=false model.level_seconds=0"
    ).model.generator
    with torch.autocast("cpu", torch.bfloat16):
        audio = generator(babble(640)[None], postnet=False)
    assert (audio != audio.bfloat16().float()).float().mean() > 0.9
