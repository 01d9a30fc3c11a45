from dataclasses import replace

import pytest
import torch
from mlperf_logging.compliance_checker import mlp_parser
from real_tasks import first_batch, reached_by, task_for, terms_of
from torch.distributions import Categorical, kl_divergence
from toy_tasks import weights_of

from stapes.config.spans import RunLength
from stapes.errors import StapesError
from stapes.recipe import load_recipe
from stapes.task import Context
from stapes.training.distributed.world import World
from stapes.training.learner import Learner
from stapes.training.loop import Trainer
from stapes.training.weights import Start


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
        ("loss.delay_penalty=0.1 loss.delay_penalty_after=0", "transducer"),
        ("loss.delay_penalty=0.1 loss.delay_penalty_after=0", "simple"),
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


def test_the_delay_penalty_begins_part_way_and_is_not_in_the_dev_loss(prepared):
    def losses(settings):
        task, _ = task_for(prepared, f"model.encoder.dropout=0 {settings}")
        dev = task.terms(task.encode(first_batch(task)), None)
        return [
            terms["transducer"].total for terms in (dev, terms_of(task, 19), terms_of(task, 20))
        ]

    plain, penalised = losses(""), losses("loss.delay_penalty=0.1 loss.delay_penalty_after=0.2")
    assert penalised[:2] == plain[:2] and penalised[2] > plain[2]


def test_the_fewest_frames_are_exactly_enough_for_ctc_with_a_repeat(prepared):
    task, recipe = task_for(prepared)
    fewest = recipe.spec.fewest_frames([5, 5, 6])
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


def test_the_joiner_drops_out_in_training_only(prepared):
    for training in (True, False):
        tasks = [task_for(prepared, f"model.joiner_dropout={p}")[0] for p in (0, 0.3)]
        for task in tasks:
            task.model.train(training).encoder.eval()
        plain, dropped = (terms_of(task)["transducer"].total for task in tasks)
        assert (plain != dropped) == training


def test_mlperfs_model_stops_at_its_target_and_logs_what_the_rules_ask(prepared, tmp_path):
    small = (
        "model.encoder.width=8 model.predictor.width=8 model.joiner=8 augment.speed=0 "
        "batch.utterances=8 model.validation.max_tokens=2 train.stop.target=100"
    )
    task, recipe = task_for(prepared, small, "rnnt_mlperf")
    assert len(Trainer(task, recipe.train, World(), tmp_path).run()) == 1
    lines, errors = mlp_parser.parse_file(tmp_path / "mllog.txt", "3.1.0")
    values = {line.key: line.value["value"] for line in lines}
    assert not errors and lines[-1].value["metadata"]["status"] == "success"
    expected = {
        "submission_benchmark": "rnnt",
        "model_weights_initialization_scale": 0.5,
        "model_eval_ema_factor": 0.999,
        "eval_max_prediction_symbols": 2,
        "opt_lamb_epsilon": 1e-9,
        "opt_lamb_learning_rate_hold_epochs": 40,
    }
    assert expected.items() <= values.items()
    tensors = [x.value["metadata"]["tensor"] for x in lines if x.key == "weights_initialization"]
    assert len(set(tensors)) == 7 and "pre_rnn" in tensors


@pytest.mark.parametrize(("step", "weight"), [(0, 0), (5, 0.075), (20, 0.3), (50, 0.3)])
def test_the_consistency_weight_warms_up(prepared, step, weight):
    task, _ = task_for(prepared, "loss.consistency_weight=0.3 loss.consistency_warmup=0.2")
    at = Context(step, 1, {}, run=RunLength(100))
    terms = task.updates(at)[0].objective(first_batch(task), at).terms
    assert terms["consistency"].weight == pytest.approx(weight)


def test_consistency_compares_two_distortions_of_each_utterance(prepared):
    task, _ = task_for(prepared, "loss.consistency_weight=0.3 model.encoder.dropout=0")
    # Untrained, the model barely hears its input, and the divergence would be near its rounding.
    task.model.cmvn.inverse_deviation *= 20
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
    assert term.weight == 0.3 and term.total > 0.01
    gradients = (torch.autograd.grad(x, task.model.ctc.weight) for x in (term.total, expected))
    torch.testing.assert_close(term.total, expected, atol=0, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("is_trained", "step"), [(False, 5000), (True, 20_000)])
def test_a_zipformers_schedules_move_only_if_it_is_new(prepared, is_trained, step):
    task, recipe = task_for(prepared, "model.encoder.settle=4steps", "zipformer")
    start = Start(warm=frozenset(task.model.state_dict() if is_trained else ()))
    learner = Learner(task, recipe.train, World(), start)
    for _ in range(2):
        learner.take_step()
    assert task.model.encoder.clock.step == step


def test_the_untrained_heads_give_the_blank_its_initial_share(prepared):
    task, _ = task_for(prepared, "model.initial_blank_share=0.8")
    for head in (task.model.output, task.model.ctc):
        assert head.bias.softmax(0)[0].item() == pytest.approx(0.8, abs=0.01)


def test_the_ctc_guided_loss_is_exact_in_a_wide_band_and_trains_the_joiner_alone(prepared):
    def term(settings):
        task, _ = task_for(prepared, f"model.encoder.dropout=0 {settings}")
        return task.model, terms_of(task)["transducer"]

    exact, wide = (term(s)[1].total.item() for s in ("", "loss.type=ctc_guided loss.band=99"))
    model, narrow = term("loss.type=ctc_guided loss.band=2")
    assert narrow.total.item() > wide == pytest.approx(exact)
    reached = reached_by(narrow, model)
    assert "output" in reached and "ctc" not in reached
    with pytest.raises(StapesError, match="ctc_guided needs"):
        load_recipe("rnnt", "loss.type=ctc_guided model.monotonic=false").check_across_stages()
