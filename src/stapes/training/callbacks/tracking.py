"""Sending a run's settings and curves to Weights & Biases or to MLflow, through their own clients.

They get numbers and settings, and never a transcript or any audio. Each client's environment
variables say where they go. A resumed run goes on in the same entry there.
"""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from stapes.config.assignments import flattened, spelt
from stapes.errors import needing_extra
from stapes.io.digests import digest
from stapes.io.files import read_json
from stapes.io.layout import RECIPE
from stapes.io.text_files import read_text
from stapes.io.yaml import parse_yaml
from stapes.training.callbacks.base import Callback
from stapes.training.config import LogSettings
from stapes.training.history import ValidationPoint
from stapes.training.run_folder import REQUEST

log = logging.getLogger(__name__)


class Tracker(Callback, ABC):
    """What the two services share. If one fails, training goes on without it.

    Args:
        folder: The run folder.
        project: The project or experiment to log to.
        name: What the user calls the run.
    """

    title: str

    def __init__(self, folder: Path, project: str, name: str) -> None:
        self.folder, self.is_finished, self.has_failed = folder, False, False
        # The same settings give the same key on every machine, so the time tells runs apart.
        self.identity = digest(folder.name, read_json(folder / REQUEST)["began"])
        recipe = parse_yaml(read_text(folder / "inputs" / RECIPE))  # it has no private path
        assert isinstance(recipe, dict)
        self._try(partial(self.open, project, name, dict(flattened(recipe))))

    @abstractmethod
    def open(self, project: str, name: str, settings: Mapping[str, object]) -> None:
        """Create the run's entry, or find it again."""

    @abstractmethod
    def send(self, step: int, values: Mapping[str, float]) -> None:
        """Log these values at a step."""

    @abstractmethod
    def end(self) -> None:
        """Send what is left, and mark the entry as finished or as interrupted."""

    def on_log(self, step: int, epoch: int, values: Mapping[str, float]) -> None:
        self._log(step, epoch, "train", values)

    def on_validation_end(self, point: ValidationPoint, samples: Sequence[str]) -> None:
        self._log(point.step, point.epoch, "dev", point.dev | point.details)

    def on_train_end(self, history: Sequence[ValidationPoint]) -> None:
        self.is_finished = True

    def close(self) -> None:
        self._try(self.end)

    def _log(self, step: int, epoch: int, kind: str, values: Mapping[str, float]) -> None:
        named = {f"{kind}/{name}": value for name, value in values.items() if math.isfinite(value)}
        self._try(partial(self.send, step, named | {"epoch": epoch}))

    def _try(self, call: Callable[[], None]) -> None:
        if self.has_failed:
            return
        try:
            call()
        except Exception as error:  # each client has its own, and none is worth a run
            self.has_failed = True
            log.warning("%s has failed, and this job goes on without it: %s", self.title, error)


class WeightsAndBiases(Tracker):
    """Logs to the project `train.log.wandb`."""

    title = "Weights & Biases"

    def open(self, project: str, name: str, settings: Mapping[str, object]) -> None:
        import wandb

        self.run = wandb.init(
            project=project,
            name=name,
            id=self.identity,
            resume="allow",
            config=dict(settings),
            dir=self.folder,
            settings=wandb.Settings(console="off", silent=True),  # the console shows transcripts
        )
        # After a kill some steps are repeated, which the client's own counter would refuse.
        self.run.define_metric("*", step_metric="step")

    def send(self, step: int, values: Mapping[str, float]) -> None:
        self.run.log({**values, "step": step})

    def end(self) -> None:
        self.run.finish(exit_code=0 if self.is_finished else 1)


class MlFlow(Tracker):
    """Logs to the experiment `train.log.mlflow`."""

    title = "MLflow"

    def open(self, project: str, name: str, settings: Mapping[str, object]) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self.client = client = MlflowClient()
        known = client.get_experiment_by_name(project)
        experiment = known.experiment_id if known else client.create_experiment(project)
        if earlier := client.search_runs([experiment], f"tags.stapes_run = '{self.identity}'"):
            self.run_id = earlier[0].info.run_id
            client.update_run(self.run_id, status="RUNNING")
            return
        run = client.create_run(experiment, tags={"stapes_run": self.identity}, run_name=name)
        self.run_id = run.info.run_id
        params = [Param(key, spelt(value)) for key, value in settings.items()]
        client.log_batch(self.run_id, params=params)

    def send(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now_ms = round(1000 * time.time())
        metrics = [Metric(key, value, now_ms, step) for key, value in values.items()]
        self.client.log_batch(self.run_id, metrics=metrics)

    def end(self) -> None:
        self.client.set_terminated(self.run_id, "FINISHED" if self.is_finished else "KILLED")


# By the name of the setting, which is also that of the client's package and of our extra.
TRACKERS: dict[str, Callable[[Path, str, str], Tracker]] = {
    "wandb": WeightsAndBiases,
    "mlflow": MlFlow,
}


def require_clients(settings: LogSettings) -> None:
    """Raise StapesError if the settings name a service whose client is not installed."""
    for service in filter(partial(getattr, settings), TRACKERS):
        with needing_extra(service, f"train.log.{service}"):
            import_module(service)


def trackers(folder: Path, settings: LogSettings, name: str) -> list[Tracker]:
    """Open a tracker for each service that the settings name."""
    projects = {service: getattr(settings, service) for service in TRACKERS}
    return [
        TRACKERS[service](folder, project, name) for service, project in projects.items() if project
    ]
