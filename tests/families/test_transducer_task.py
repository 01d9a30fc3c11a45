import copy
from dataclasses import replace

import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from toy_tasks import weights_of

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import FeatureStore
from stapes.batching.data import SpeechData
from stapes.bundle import Blueprint
from stapes.config import parse_overrides
from stapes.families.transducer.config import fewest_frames
from stapes.families.transducer.family import build_search
from stapes.families.transducer.task import TransducerTask
from stapes.pipeline.recipe import load_recipe
from stapes.task import MAIN, Context
from stapes.text.vocabulary import Vocabulary
from stapes.training.loop import Trainer
from stapes.training.world import World

CPU = torch.device("cpu")


def task_for(prepared, settings=""):
    torch.manual_seed(0)
    recipe = load_recipe(prepared.recipe, parse_overrides([settings], "test"))
    vocabulary = Vocabulary.load(prepared.vocab)
    model = Blueprint(recipe, vocabulary, CmvnStatistics.load(prepared.cmvn)).build_model()
    store = FeatureStore(prepared.features)
    data = SpeechData(prepared.data, store, vocabulary, recipe.batch, recipe.augment)
    return TransducerTask(model, recipe.model, recipe.loss, data), recipe


def first_batch(task, device=CPU):
    stream = task.streams[MAIN]
    return stream.load(stream.plan(0, 1)[0]).to(device)


def terms_of(task, step=0):
    return task.objective(first_batch(task), Context(step, 1, {})).terms


@pytest.mark.parametrize(
    ("step", "pruned", "simple"), [(0, 0.1, 1), (50, 0.55, 0.6), (100, 1, 0.2), (900, 1, 0.2)]
)
def test_the_pruned_loss_takes_over_during_the_warm_up(prepared, step, pruned, simple):
    settings = "loss.type=pruned loss.warmup_steps=100 loss.simple_weight=0.2 loss.ctc_weight=0.7"
    terms = terms_of(task_for(prepared, settings)[0], step)
    weights = {name: term.weight for name, term in terms.items()}
    assert weights == pytest.approx({"transducer": pruned, "simple": simple, "ctc": 0.7})


@pytest.mark.parametrize(
    ("setting", "term"),
    [
        ("loss.band=2", "transducer"),
        ("model.activation=tanh", "transducer"),
        ("model.monotonic=false", "transducer"),
        ("loss.language_smoothing=0.5", "simple"),
        ("loss.acoustic_smoothing=0.2", "simple"),
    ],
)
def test_a_setting_reaches_its_loss(prepared, setting, term):
    plain = terms_of(task_for(prepared, "loss.type=pruned")[0])
    changed = terms_of(task_for(prepared, f"loss.type=pruned {setting}")[0])
    assert changed[term].total != plain[term].total
    assert changed["ctc"].total == plain["ctc"].total


def test_the_fewest_frames_are_exactly_enough_for_ctc_with_a_repeat(prepared):
    task, _ = task_for(prepared)
    fewest = fewest_frames(task.settings, task.loss, [5, 5, 6])
    for frames, can_align in ((fewest, True), (fewest - 1, False)):
        batch = replace(
            first_batch(task),
            features=torch.randn(1, frames, 24),
            lengths=torch.tensor([frames]),
            targets=torch.tensor([[5, 5, 6]]),
            target_lengths=torch.tensor([3]),
        )
        assert (task.objective(batch, Context(0, 1, {})).terms["ctc"].total > 0) == can_align


def trained_briefly(prepared, folder, settings):
    task, recipe = task_for(prepared, f"model.encoder.dropout=0 train.lr=1e-3 {settings}")
    trainer = Trainer(task, recipe.train, World(), folder).learner
    for _ in range(3):
        trainer.take_step()
    return weights_of(task)


@pytest.mark.parametrize("features", ["augment.speed=0", "augment.speed=0.1"])
def test_loader_workers_do_not_change_the_weights(prepared, tmp_path, features):
    results = [trained_briefly(prepared, tmp_path, f"{features} train.workers={n}") for n in (0, 2)]
    assert torch.equal(*results)


@pytest.mark.slow
def test_compiling_changes_only_the_rounding(prepared, tmp_path):
    eager = trained_briefly(prepared, tmp_path, "")
    torch._dynamo.utils.counters.clear()
    compiled = trained_briefly(prepared, tmp_path, "train.compile=true")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
    assert (compiled - eager).norm() < 0.02 * (eager - weights_of(task_for(prepared)[0])).norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "settings", ["", "loss.type=pruned augment.speed=0.1 model.encoder.heads=2"]
)
def test_a_gpu_trains_in_bfloat16_and_then_agrees_with_the_cpu(prepared, tmp_path, settings):
    task, recipe = task_for(prepared, f"{settings} train.precision=bf16 train.max_epochs=10")
    gpu = torch.device("cuda", 0)
    history = Trainer(task, recipe.train, World(device=gpu), tmp_path).run()
    assert history[-1].train["transducer"] < history[0].train["transducer"]

    models = {gpu: task.model.eval(), CPU: copy.deepcopy(task.model).cpu()}
    for beam in (1, 4):
        found = []
        for device, model in models.items():
            batch = first_batch(task, device)
            search = build_search(model, recipe.decode.model_copy(update={"beam": beam}))
            found.append(search(batch.features, batch.lengths))
        assert found[0] == found[1]


def test_consistency_compares_two_distortions_of_each_utterance(prepared):
    task, _ = task_for(prepared, "loss.consistency_weight=0.3 model.encoder.dropout=0")
    batch = first_batch(task)
    half = len(batch.lengths) // 2
    assert batch.texts[:half] == batch.texts[half:]
    hidden, lengths = task.model(batch.features, batch.lengths)
    logits = task.model.ctc(hidden)
    expected = 0
    for row, frames in enumerate(lengths):
        own, other = logits[row, :frames], logits[row - half, :frames].detach()
        expected += kl_divergence(Categorical(logits=other), Categorical(logits=own)).sum()

    term = terms_of(task)["consistency"]
    assert term.weight == 0.3 and term.total > 0.001
    gradients = (torch.autograd.grad(x, task.model.ctc.weight) for x in (term.total, expected))
    torch.testing.assert_close(term.total, expected, atol=0, rtol=1e-2)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
