"""Tiny tasks that exercise the trainer with no speech."""

import json
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from stapes.nn.layers import Dropout
from stapes.task import MAIN, Outcome, Task, Term, Update, Validation
from stapes.training.config import TrainSettings
from stapes.training.distributed.world import World
from stapes.training.loop import Trainer


@dataclass
class Points:
    ids: list
    inputs: torch.Tensor

    @property
    def targets(self):
        return self.inputs.sum(1, keepdim=True).sin()

    @property
    def weights(self):
        """A stand-in for each example's number of tokens."""
        return torch.tensor([1.0 + int(key) % 3 for key in self.ids])

    @property
    def counts(self):
        return {"examples": len(self.ids), "tokens": float(self.weights.sum())}

    def to(self, device):
        return self


@dataclass
class PointStream:
    size: int = 20
    batch: int = 4

    def epoch_batches(self, seed, epoch):
        order = np.random.default_rng([seed, epoch]).permutation(self.size)[:, None]
        return [order[start : start + self.batch] for start in range(0, self.size, self.batch)]

    def measure(self, rows):
        return {"tokens": int((1 + rows[:, 0] % 3).sum())}

    def load(self, rows):
        inputs = np.stack([np.random.default_rng(row).normal(size=3) for row in rows])
        return Points([str(row[0]) for row in rows], torch.from_numpy(inputs).float())


class Regression(Task):
    metrics = ("loss",)

    def __init__(self, dropout=0.0, size=20, batch=4, dev_size=6):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), Dropout(dropout), nn.Linear(8, 1))
        self.streams = {MAIN: PointStream(size, batch)}
        self.dev = PointStream(dev_size, 2)
        self.seen = []

    def updates(self, at):
        return [Update(self.objective)]

    def objective(self, batch, context):
        self.seen.append((context.step, batch.ids))
        errors = (self.model(batch.inputs) - batch.targets)[:, 0]
        return Outcome(
            {
                "squared": Term((errors.square() * batch.weights).sum(), "tokens"),
                "absolute": Term(errors.abs().sum(), "examples", weight=0.3),
            }
        )

    def validate(self, batch):
        squared = (self.model(batch.inputs) - batch.targets).square().sum()
        return Validation({"loss": (float(squared), len(batch.ids))}, ["<b>sample</b>"])

    def hidden_matrices(self):
        return [self.model[0].weight]

    def sharded_layers(self):
        return [self.model[0]]


class Adversarial(Regression):
    """Two optimizers, the second with a stream of its own."""

    def __init__(self, **options):
        super().__init__(**options)
        self.critic = nn.Linear(1, 1)
        self.generator = list(self.model.parameters())
        self.model[0].critic = self.critic  # part of the model, and not of its forward pass
        self.streams["real"] = PointStream(7, 3)

    def optimized(self):
        return {MAIN: self.generator, "critic": list(self.critic.parameters())}

    def updates(self, at):
        return [Update(self.fool), Update(self.judge, "critic", "real", "critic")]

    def fool(self, batch, context):
        return Outcome(
            {"fool": Term(self.critic(self.model(batch.inputs)).square().sum(), "examples")}
        )

    def judge(self, batch, context):
        real, fake = self.critic(batch.targets), self.critic(self.model(batch.inputs))
        return Outcome({"judge": Term((real.square() + (fake - 1).square()).sum(), "examples")})


class Recurrent(Regression):
    """Carries state from batch to batch."""

    def objective(self, batch, context):
        outputs = self.model(batch.inputs) + context.carried.get("memory", 0)
        term = Term((outputs - batch.targets).square().sum(), "examples")
        return Outcome({"squared": term}, {"memory": outputs.mean() / 2})


class Distilled(Regression):
    """Learns from a teacher that is no part of the model."""

    def __init__(self, **options):
        super().__init__(**options)
        self.teacher = nn.Linear(3, 1)

    def objective(self, batch, context):
        gap = self.model(batch.inputs) - self.teacher(batch.inputs)
        return Outcome({"squared": Term(gap.square().sum(), "examples")})


class Normalised(Regression):
    """Has running statistics, which a forward pass changes."""

    def __init__(self, **options):
        super().__init__(**options)
        self.model.insert(1, nn.BatchNorm1d(8))


CONSTANT = {"warmup": 0, "power": 0}


def logged(folder, kind):
    entries = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["kind"] == kind]


def before_step(task, actions):
    """Call `actions[n]` when n steps are done, just before the next."""
    updates = task.updates

    def watched(at):
        actions.get(at.step, lambda: None)()
        return updates(at)

    task.updates = watched
    return task


def scaled_at(task, factors):
    """Multiply the loss by `factors[n]` in the step after n."""
    objective = task.objective

    def scaled(batch, context):
        outcome = objective(batch, context)
        factor = factors.get(context.step, 1)
        terms = {name: replace(t, total=t.total * factor) for name, t in outcome.terms.items()}
        return Outcome(terms, outcome.carried)

    task.objective = scaled
    return task


def with_dev_losses(task, losses):
    task.dev, losses = PointStream(1), iter(losses)
    task.validate = lambda batch: Validation({"loss": (next(losses), 1)})
    return task


def short_of_memory(task, most, phase):
    """Run out of memory on more than `most` examples: in forward, or halfway through backward."""

    def fail(*_):
        raise torch.OutOfMemoryError

    def check(_, inputs, output):
        if len(output) > most:
            fail() if phase == "forward" else output.register_hook(fail)

    task.model[0].register_forward_hook(check)
    return task


def trainer_for(task, folder, world=None, start=None, **settings):
    folder.mkdir(exist_ok=True)
    defaults = {"max_epochs": 3, "lr": 0.02, "precision": "fp32", "rehearse": False}
    return Trainer(
        task, TrainSettings(**defaults | settings), world or World(), folder, start=start
    )


def weights_of(task, gather=dict):
    return torch.cat([tensor.flatten() for tensor in gather(task.model.state_dict()).values()])


class Killed(Exception):
    pass


def killed_at(task, fatal_step):
    def kill():
        raise Killed

    return before_step(task, {fatal_step: kill})
