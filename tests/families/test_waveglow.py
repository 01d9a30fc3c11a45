import math
from dataclasses import replace

import pytest
import torch
from random_models import babble, speaking_bundle
from real_tasks import first_batch, reached_by, task_for, terms_of
from scipy.signal import lfilter

from stapes.families.waveglow.model import Upsample

TINY = "features.hop_ms=1 model.group=8 model.flows=4 model.exit_every=2 model.exit_channels=2"
TINY += " model.width=6 model.layers=2"
VOICED = "vocab.voices=speaker model.voice_width=3"


def flow_and_inputs(settings, hops, voices=()):
    model = speaking_bundle("waveglow", settings, voices).model
    model.gain.fill_(3)
    for flow in model.flows:  # or its determinant would be 1
        flow.mix += 0.05 * torch.randn_like(flow.mix)
    return model, torch.randn(2, hops * model.hop) / 4, torch.randn(2, hops, 80) - 5


@pytest.mark.parametrize("settings", ["", "model.preemphasis=0", f"{TINY} {VOICED}"])
def test_it_inverts(settings):
    model, audio, frames = flow_and_inputs(settings, 20, "ab")
    noise, _ = model.to_noise(audio, frames, ["a", "b"])
    assert (noise.mT.flatten(1) - audio).abs().mean() > 0.1
    assert (model.to_audio(noise, frames, ["a", "b"]) - audio).abs().max() < 1e-4


def test_its_log_determinant_is_that_of_the_jacobian():
    model, audio, frames = flow_and_inputs(TINY, 3)

    def to_noise(flat):
        return model.to_noise(flat.view_as(audio), frames, ["", ""])[0].flatten()

    jacobian = torch.autograd.functional.jacobian(to_noise, audio.flatten()).double()
    expected = torch.linalg.slogdet(jacobian)[1].item()
    assert abs(expected) > 0.5
    assert model.to_noise(audio, frames, ["", ""])[1].item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("hops", [1, 2, 7])
def test_upsampling_is_a_transposed_convolution_centred_on_each_frame(hops):
    upsample, frames = Upsample(bins=5, channels=3, hop=6), torch.randn(2, hops + 1, 5)
    whole = torch.conv_transpose1d(frames.mT, upsample.weight, upsample.bias, stride=6)
    torch.testing.assert_close(upsample(frames), whole[:, :, 12 : 12 + 6 * hops])


def test_the_flow_sees_preemphasised_audio():
    model, audio, frames = flow_and_inputs(f"{TINY} model.preemphasis=0.97", 9)
    noise = model.to_noise(audio, frames, ["", ""])[0]
    model.preemphasis, filtered = 0, torch.tensor(lfilter([1, -0.97], 1, audio)).float()
    assert model.to_noise(filtered, frames, ["", ""])[0].allclose(noise, atol=1e-5)


def test_recomputing_gives_the_same_gradient_from_far_fewer_activations(prepared_mels):
    gradients, kept = [], []
    for recompute in ("false", "true"):
        task, _ = task_for(
            prepared_mels, f"model.recompute={recompute} loss.mel_weight=1", "waveglow"
        )
        for flow in task.model.flows:
            torch.nn.init.normal_(flow.end.weight, std=0.02)
        kept.append(0)

        def count(tensor):
            kept[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            torch.manual_seed(0)
            loss = sum(term.total for term in terms_of(task).values())
        loss.backward(inputs=[*task.model.parameters()])
        gradients.append(torch.cat([weight.grad.flatten() for weight in task.model.parameters()]))
    assert gradients[0].count_nonzero() > 0.9 * len(gradients[0])
    assert gradients[1].allclose(gradients[0], atol=1e-6)
    assert kept[1] < kept[0] / 8


def test_the_loss_is_the_gaussian_likelihood_but_for_its_constant(prepared_mels):
    task, _ = task_for(prepared_mels, "loss.sigma=0.5 model.preemphasis=0", "waveglow")
    task.model.gain.fill_(2)
    audio, normal = first_batch(task).clean, torch.distributions.Normal(0.0, 0.5)
    # At first the flow only scales and rotates.
    log_density = normal.log_prob(2 * audio) + math.log(2)
    expected = (normal.log_prob(torch.tensor(0.0)) - log_density).mean(1).sum()
    assert terms_of(task)["nll"].total.item() == pytest.approx(expected.item(), abs=1e-4)


def test_the_spectral_loss_measures_generated_audio_against_the_recording(prepared_mels):
    assert "mel" not in terms_of(task_for(prepared_mels, "loss.mel_weight=0", "waveglow")[0])
    task, _ = task_for(prepared_mels, "loss.mel_weight=3", "waveglow")
    term = terms_of(task)["mel"]
    assert term.weight == 3 and "flows" in reached_by(term, task.model)
    batch = first_batch(task)
    hiss = replace(batch, clean=torch.randn_like(batch.clean) / 10)
    task.model.to_audio = lambda *_: 2 * hiss.clean
    louder = task.objective(hiss, None).terms["mel"].total / len(hiss.clean)
    assert louder.item() == pytest.approx(math.log(2), abs=0.02)


def test_the_voice_the_seed_and_sigma_each_change_the_audio():
    bundle, speech = speaking_bundle("waveglow", VOICED, "ab"), babble(4000)
    usual = bundle.convert(speech, "a")
    assert len(usual) == 4000 and (bundle.convert(speech, "a") == usual).all()
    assert (bundle.convert(speech, "b") != usual).any()
    assert (bundle.convert(speech, "a", seed=1) != usual).any()
    assert bundle.convert(speech, "a", sigma=0.1).std() < usual.std() / 2


def test_validation_makes_its_audio_with_its_own_sigma(prepared_mels):
    errors = []
    for sigma in (0.6, 0.05):
        settings = f"model.validation.sigma={sigma} model.flows=1 model.layers=1"
        settings += " loss.mel_weight=0"  # which would put that audio into the loss too
        task, _ = task_for(prepared_mels, settings, "waveglow")
        with torch.no_grad():
            errors.append(task.validate(task.dev.load(task.dev.epoch_batches(0, 0)[0])).metrics)
    assert errors[0]["loss"] == errors[1]["loss"]
    assert errors[0]["mel_mae"] > errors[1]["mel_mae"]  # untrained, it is far too loud


@pytest.mark.parametrize(("normalise", "low", "high"), [("true", 0.5, 2), ("false", 0, 0.1)])
def test_normalised_speech_starts_at_the_priors_level(prepared_mels, normalise, low, high):
    task, _ = task_for(prepared_mels, f"model.normalise={normalise}", "waveglow")
    audio = first_batch(task).clean
    noise, _ = task.model.to_noise(audio, task.features(list(audio))[0], [""] * len(audio))
    assert low < noise.std() < high  # a new flow only rotates
