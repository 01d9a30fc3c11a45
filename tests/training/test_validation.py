"""What a validation measures, and what the logs tell besides."""

import json
import math
from dataclasses import replace

import pytest
import torch
from real_tasks import builder_for, first_batch, task_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_tasks import PointStream, Regression, logged, trainer_for, weights_of, with_dev_losses

from helpers import spoken_rows, stapes, write_kaldi
from stapes.errors import StapesError
from stapes.io.console import start_logging
from stapes.io.tensor_files import load_weights
from stapes.recipe import load_recipe
from stapes.stages.training_task import build_task
from stapes.task import Context, Term, Validation
from stapes.training.distributed.world import World
from stapes.training.loop import Trainer
from stapes.training.run_folder import Training

UNITS = ("examples", "tokens")


class InSets(PointStream):
    def lengths_of(self, rows):
        return rows[:, 0].tolist()

    def sets_of(self, rows):
        return ["odd" if number % 2 else "even" for number in rows[:, 0]]


class Numbered(Regression):
    """The dev loss of an example is its number, plus a tenth of the next term: the first weight."""

    def validate(self, batch):
        self.dev_sizes = {*getattr(self, "dev_sizes", ()), len(batch.ids)}
        number, weight = torch.tensor(sum(map(float, batch.ids))), self.model[0].weight[0, 0]
        terms = {"number": Term(number, ""), "weight": Term(len(batch.ids) * weight, "", 0.1)}
        return Validation.of_terms(terms, len(batch.ids))


def test_each_term_is_measured_without_its_weight_and_can_choose(tmp_path):
    [point] = trainer_for(task := Numbered(), tmp_path, max_epochs=1, metric="weight_loss").run()
    weight = task.model[0].weight[0, 0].item()
    assert point.details == pytest.approx({"number_loss": 2.5, "weight_loss": weight})
    assert point.dev == pytest.approx({"loss": 2.5 + 0.1 * weight, "weight_loss": weight})
    with pytest.raises(StapesError, match="Did you mean 'number_loss'"):
        trainer_for(Numbered(), tmp_path, metric="numbers_loss")


def test_each_set_is_measured_apart_and_a_watched_one_chooses_nothing(tmp_path):
    task = Numbered()
    task.dev, task.watched = InSets(6, 3), {"far": PointStream(21)}
    [point] = trainer_for(task, tmp_path, max_epochs=1).run()
    rest = point.details["weight_loss"] / 10
    found = {name: metrics["loss"] - rest for name, metrics in point.by_set.items()}
    assert found == pytest.approx({"even": 2, "odd": 3, "far": 10})
    assert point.dev["loss"] - rest == pytest.approx(2.5)
    assert logged(tmp_path, "dev")[0]["far/loss"] == point.details["far/loss"]


def test_live_weights_and_another_batch_size_only_observe(tmp_path):
    validation = {"live": True, "batch_size": 6}
    history = trainer_for(task := Numbered(0.3), tmp_path, ema=0.9, validation=validation).run()
    live, averaged = (
        task.model[0].weight,
        load_weights(tmp_path / "epoch-3.safetensors")["0.weight"],
    )
    assert history[-1].details["live/loss"] == pytest.approx(2.5 + live[0, 0].item() / 10)
    assert history[-1].dev["loss"] == pytest.approx(2.5 + averaged[0, 0].item() / 10)
    trainer_for(plain := Numbered(0.3), tmp_path / "plain", ema=0.9).run()
    assert (task.dev_sizes, plain.dev_sizes) == ({6}, {2})
    assert weights_of(task).equal(weights_of(plain)) and not live.equal(averaged)


def test_any_schedule_can_go_back_to_the_best_weights_and_keep_its_optimizer(tmp_path):
    task = with_dev_losses(Regression(), [2, 3, 1, 4])
    (trainer := trainer_for(task, tmp_path, max_epochs=4, revert_to_best=True)).run()
    reloads = [(entry["step"], entry["from_epoch"]) for entry in logged(tmp_path, "reload")]
    assert reloads == [(10, 1), (20, 3)]
    assert task.model[0].weight.equal(load_weights(tmp_path / "epoch-3.safetensors")["0.weight"])
    [moments] = trainer.learner.state_dict()["updater"]["optimizers"]["main"]
    assert moments["0"]["step"] == 20


def test_the_log_tells_of_the_batches_the_rate_and_the_model(tmp_path, capsys):
    start_logging(None)
    task, objective = Regression(), Regression.objective
    task.streams = {"main": InSets()}

    def with_nll(batch, context):
        return replace(objective(task, batch, context), nll=batch.weights.sum() * math.log(7))

    task.objective = with_nll
    settings = {"clip_norm": 0.01, "freeze": ["0.bias"], "log": {"every_steps": 1}}
    trainer_for(task, tmp_path, max_epochs=1, **settings).run()
    entries = logged(tmp_path, "train")
    for entry, (_, ids) in zip(entries, task.seen, strict=True):
        assert (entry["shortest"], entry["longest"]) == (min(map(int, ids)), max(map(int, ids)))
        assert entry["examples"] == 4 * entry["step"] and entry["perplexity"] == pytest.approx(7)
        assert entry["clipped_lr"] == pytest.approx(entry["lr"] * 0.01 / entry["gradient_norm"])
        tokens = sum(1 + int(key) % 3 for key in ids)
        per_step = [entry[f"{unit}_per_second"] / entry["steps_per_second"] for unit in UNITS]
        assert per_step == pytest.approx([4, tokens])
    losses = [entry["squared"] + 0.3 * entry["absolute"] for entry in entries]
    assert entries[-1]["rolling_loss"] == pytest.approx(sum(losses) / 5)
    assert logged(tmp_path, "time")[0].keys() >= {"seconds", "validation_seconds"}

    table = [line.split() for line in (tmp_path / "modules.txt").read_text().splitlines()]
    assert ["0", "Linear", "32", "24"] in table and ["0.bias", "[8]", "8", "0"] in table
    console = capsys.readouterr().err
    assert "Ranks: 0 on " in console and "Trained to step 5, in " in console


def test_a_run_can_watch_a_corpus_and_its_own_errors_and_stay_the_same_run(
    prepared, tmp_path, worker_in_process
):
    def train(out, settings):
        paths = "--out", tmp_path / out, "--runs", tmp_path / f"{out}-runs"
        assert stapes(*prepared.train[1:], *paths, "--set", f"train.max_epochs=1 {settings}") == 0
        return Training.load(tmp_path / out)

    rows = {row[0]: row for row in spoken_rows(24)}
    ids = [
        json.loads(line)["id"] for line in (prepared.data / "dev.jsonl").read_text().splitlines()
    ]
    copy = write_kaldi(tmp_path / "copy", [rows[key] for key in ids])
    watching = train(
        "watching", f"train.validation.watch.copy={copy} train.log.error_rate_every=2steps"
    )
    plain = train("plain", "")
    assert watching.weights_checksums == plain.weights_checksums
    assert watching.record["key"] == plain.record["key"]
    assert str(tmp_path) not in (watching.folder / "inputs/recipe.yaml").read_text()
    [point] = watching.history
    assert point.by_set["copy"] == pytest.approx(point.dev, rel=0.01)  # stored features are rounded
    first, second, *_ = logged(watching.folder, "train_errors")
    assert (first["step"], second["step"]) == (2, 4) and first["wer"] > 0
    said = first["sample"].splitlines()[0].removeprefix("said:  ")
    assert said in [row[2] for key, row in rows.items() if key not in ids]


def test_validation_can_use_the_decoder_in_place_of_the_ctc_head(prepared):
    settings = "features.bins=24 train.validation.search=attention"
    builder, corpus, recipe = builder_for(prepared, settings, "conformer")
    plain, task = builder.task(corpus, {}), build_task(builder, corpus, {}, recipe, World())
    task.model.eval()
    batch = first_batch(task)
    with torch.no_grad():
        before = task.validate(batch).samples, plain.validate(batch).samples
        task.model.ctc.bias[3] = 1e4
        assert (
            task.validate(batch).samples == before[0] and plain.validate(batch).samples != before[1]
        )
    with pytest.raises(StapesError, match="Choose from: beam, greedy"):
        load_recipe("rnnt", "train.validation.search=joint").check_for_training()


@pytest.mark.parametrize(
    ("recipe", "settings", "kinds"),
    [
        ("waveglow", "model.width=8 model.layers=1 model.flows=2", {"recorded", "generated"}),
        ("denoiser", "model.layers=1", {"noisy", "denoised"}),
    ],
)
def test_tensorboard_gets_clips_to_listen_to(prepared_mels, tmp_path, recipe, settings, kinds):
    settings += " batch.seconds=0.2 batch.segment_seconds=0.1 train.log.picture_epochs=1step"
    task, recipe = task_for(prepared_mels, settings, recipe)
    trainer = Trainer(task, recipe.train, World(), tmp_path)
    with trainer.reporter.opened({}):
        before = trainer.learner.progress
        trainer.learner.take_step()
        trainer.reporter.samples(since=before)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {tag.rpartition("/")[2] for tag in events.Tags()["audio"]} == kinds
    [clip] = events.Audio(events.Tags()["audio"][0])
    assert clip.length_frames / clip.sample_rate == pytest.approx(3, abs=0.1)


def test_a_transformer_lm_plots_its_attention_and_logs_unsmoothed_perplexity(prepared):
    task, _ = task_for(prepared, "loss.smoothing=0.3 model.network.dropout=0", "lm_transformer")
    task.model.eval()
    batch = first_batch(task)
    outcome = task.objective(batch, Context(0, 1, {}))
    assert outcome.nll.item() == pytest.approx(task.validate(batch).metrics["loss"][0])
    assert outcome.nll.item() != pytest.approx(outcome.terms["cross_entropy"].total.item())
    weights = torch.tensor(next(iter(task.pictures(batch).values()))["values"])
    assert weights.equal(weights.tril()) and weights[-1].std() > 0
    torch.testing.assert_close(weights.sum(1), torch.ones(len(weights)), atol=0.02, rtol=0)
