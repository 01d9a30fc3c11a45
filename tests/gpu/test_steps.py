"""A training step on a GPU: how often it waits, and the arithmetic that the settings ask for."""

import pytest
import torch
from small_recipes import RECIPES, experiment_for, learner_for

from benchmarks.gpu.waits import waits_in
from stapes.families.denoiser.model import pooled_to
from stapes.nn import flash
from stapes.nn.lstm import Lstm
from stapes.training.config import TrainSettings
from stapes.training.distributed.world import World
from stapes.training.health import check_device
from stapes.training.memory import reserve_for_training

NO_WORKERS = "train.workers=0 train.precision=bf16"


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_waits_for_the_device_once(recipe, corpus, tmp_path):
    learner = learner_for(experiment_for(recipe, corpus, tmp_path, ""), NO_WORKERS, "cuda")
    learner.take_step()  # it makes the optimizer's state, and compiles the kernels
    results = []
    waits = waits_in(lambda: results.extend(learner.take_step()))
    # cuDNN waits when it reseeds the dropout between an LSTM's layers, which resuming needs.
    assert len([place for place in waits if "modules/rnn.py" not in place]) == len(results), waits


def test_half_precision_uses_flash_attention_and_gets_the_masked_gradient(
    corpus, tmp_path, monkeypatch
):
    experiment, norms, calls = experiment_for("rnnt", corpus, tmp_path, ""), [], []
    settings = f"{NO_WORKERS} model.encoder.heads=4 model.encoder.dropout=0"
    kernel = flash.kernel
    for is_deterministic in (True, False):
        learner = learner_for(
            experiment, f"{settings} train.deterministic={is_deterministic}", "cuda"
        )
        with monkeypatch.context() as patch:
            patch.setattr(flash, "kernel", lambda *a, **k: calls.append(1) or kernel(*a, **k))
            norms.append(learner.take_step()[0].gradient_norm)
        assert len(calls) == (0 if is_deterministic else len(learner.task.model.encoder.blocks))
    assert norms[1] == pytest.approx(norms[0], rel=0.02)
    assert len(waits_in(learner.take_step)) == 1


@pytest.mark.parametrize(
    ("autocast", "dtype"), [(torch.float16, torch.float16), (torch.bfloat16, torch.float32)]
)
def test_an_lstm_is_in_half_precision_only_where_the_loss_is_scaled(autocast, dtype):
    with torch.autocast("cuda", autocast):
        assert Lstm(4, 4, 1, 0, 1).to("cuda")(torch.ones(1, 2, 4).cuda()).dtype == dtype


def test_cudnn_benchmarks_only_if_asked(corpus, tmp_path):
    experiment = experiment_for("rnnt", corpus, tmp_path, "")
    for asked in (True, False):
        learner_for(experiment, f"train.cudnn_benchmark={asked}", "cuda")
        assert torch.backends.cudnn.benchmark == asked


def test_the_dry_run_leaves_room_for_the_optimizer():
    world, total = (
        World(device=torch.device("cuda", 0)),
        torch.cuda.get_device_properties(0).total_memory,
    )
    reserved = reserve_for_training(1000, TrainSettings(), world)
    assert reserved.is_cuda and reserved.nbytes == int(0.05 * total + 2 * 4 * 1000)


def test_the_doctor_finds_the_device_healthy():
    check = check_device(World(device=torch.device("cuda", 0)))
    assert torch.cuda.get_device_name() in check.finding and not check.remedy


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
