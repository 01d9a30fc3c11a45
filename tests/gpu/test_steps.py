"""A training step on a GPU: how often it waits, and the arithmetic that the settings ask for."""

import pytest
import torch
from small_recipes import RECIPES, experiment_for, learner_for

from benchmarks.gpu.waits import waits_in
from stapes.families.denoiser.model import pooled_to

NO_WORKERS = "train.workers=0 train.precision=bf16"


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_waits_for_the_device_once(recipe, corpus, tmp_path):
    learner = learner_for(experiment_for(recipe, corpus, tmp_path, ""), NO_WORKERS, "cuda")
    learner.take_step()  # it makes the optimizer's state, and compiles the kernels
    results = []
    waits = waits_in(lambda: results.extend(learner.take_step()))
    # cuDNN waits when it reseeds the dropout between an LSTM's layers, which resuming needs.
    assert len([place for place in waits if "modules/rnn.py" not in place]) == len(results), waits


def test_a_mask_that_is_left_on_the_cpu_is_caught(corpus, tmp_path, monkeypatch):
    learner = learner_for(experiment_for("rnnt", corpus, tmp_path, ""), NO_WORKERS, "cuda")
    monkeypatch.setattr(
        "stapes.nn.encoders.conformer.valid_frames",
        lambda lengths, frames, device: torch.arange(frames) < lengths[:, None],
    )
    with pytest.raises(RuntimeError, match="same device"):
        learner.take_step()


@pytest.mark.real_gpu
@pytest.mark.parametrize(("precision", "is_exact"), [("fp32", True), ("tf32", False)])
def test_only_tf32_rounds_products_and_convolutions(precision, is_exact, corpus, tmp_path):
    experiment = experiment_for("rnnt", corpus, tmp_path, "")
    learner_for(experiment, f"train.precision={precision}", "cuda")
    signal, weight = torch.randn(8, 256, 512).cuda(), torch.randn(256, 256, 3).cuda()
    for operation in (torch.conv1d, lambda signal, weight: weight.sum(2) @ signal):
        exact = operation(signal.double(), weight.double())
        error = (operation(signal, weight) - exact).norm() / exact.norm()
        assert (error < 1e-5) == is_exact


@pytest.mark.parametrize(("length", "size"), [(41, 11), (40, 10), (7, 7)])
def test_the_denoisers_deterministic_pooling_equals_torchs(length, size):
    signal = torch.randn(2, 3, length)
    torch.use_deterministic_algorithms(True)
    pooled = pooled_to(signal.cuda(), size).cpu()
    torch.testing.assert_close(pooled, torch.adaptive_avg_pool1d(signal, size))
