"""Logging in MLPerf's format: `:::MLLOG` events."""

import json
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stapes.config.spans import split_span
from stapes.io.files import append_line
from stapes.training.callbacks.base import Callback
from stapes.training.config import TrainSettings
from stapes.training.history import ValidationPoint, reached_target
from stapes.training.run_folder import MLLOG


class MlLog(Callback):
    """Appends MLPerf's events to `mllog.txt` in the run folder.

    A new log starts with the hyperparameters from `settings`, and then an event for each of
    `facts`. A resumed run continues its log.
    """

    def __init__(self, folder: Path, settings: TrainSettings, facts: Mapping[str, object]) -> None:
        self.settings, self.stopped_epoch = settings, 0
        self.file = folder / MLLOG
        written = self.file.read_bytes() if self.file.exists() else b""
        self.running = b'"run_start"' in written
        if not written:
            self._event("init_start")
            header = {**_hyperparameters(settings), **facts, **settings.log.mllog_fields}
            for key, value in header.items():
                if key == "weights_initialization" and isinstance(value, Iterable):
                    for tensor in value:
                        self._event(key, tensor=tensor)
                else:
                    self._event(key, value)

    def on_epoch_start(self, epoch: int) -> None:
        if not self.running:
            self._event("init_stop")
            self._event("run_start")
            self.running = True
        self._event("block_start", first_epoch_num=epoch, epoch_count=1)
        self._event("epoch_start", epoch_num=epoch)

    def on_validation_start(self, epoch: int) -> None:
        self.validation_start_time = time.time()

    def on_validation_end(self, point: ValidationPoint, samples: Sequence[str]) -> None:
        if not point.step:  # the starting model is no part of the timed run
            return
        # The first two events are written late, because an interrupted validation is repeated.
        number, dev = point.epochs_done, point.dev
        if not point.epoch_left:
            self._event("epoch_stop", timestamp=self.validation_start_time, epoch_num=number)
            self.stopped_epoch = point.epoch
        self._event("eval_start", timestamp=self.validation_start_time, epoch_num=number)
        accuracy = dev["wer"] / 100 if "wer" in dev else dev[self.settings.metric]
        self._event("eval_accuracy", accuracy, epoch_num=number)
        self._event("eval_stop", epoch_num=number)

    def on_epoch_end(self, epoch: int) -> None:
        if epoch != self.stopped_epoch:
            self._event("epoch_stop", epoch_num=epoch)
        self._event("block_stop", first_epoch_num=epoch)

    def on_train_end(self, history: Sequence[ValidationPoint]) -> None:
        reached = self.settings.stop.target is None or reached_target(history, self.settings)
        self._event("run_stop", status="success" if reached else "aborted")

    def _event(
        self, key: str, value: object = None, timestamp: float = 0, **metadata: object
    ) -> None:
        kinds = {"start": "INTERVAL_START", "stop": "INTERVAL_END"}
        event = {
            "namespace": "",
            "time_ms": int(1000 * (timestamp or time.time())),
            "event_type": kinds.get(key.rpartition("_")[2], "POINT_IN_TIME"),
            "key": key,
            "value": value,
            "metadata": {"file": "mllog.py", "lineno": sys._getframe(1).f_lineno, **metadata},
        }
        append_line(self.file, f":::MLLOG {json.dumps(event)}")


def _hyperparameters(settings: TrainSettings) -> dict[str, object]:
    optimizer, schedule = settings.optimizer, settings.schedule
    prefix = f"opt_{optimizer.name}"
    events: dict[str, object] = {
        "cache_clear": False,  # Stapes drops no page cache; say so in `mllog_fields` if you do
        "seed": settings.seed,
        "gradient_accumulation_steps": settings.accumulate,
        "model_eval_ema_factor": settings.ema,
        "opt_name": optimizer.name,
        "opt_base_learning_rate": settings.lr,
        "opt_weight_decay": optimizer.weight_decay,
        "opt_gradient_clip_norm": settings.clip_norm,
        f"{prefix}_learning_rate_min": schedule.min_lr,
    }
    if optimizer.name not in ("sgd", "adadelta"):
        events[f"{prefix}_beta_1"], events[f"{prefix}_beta_2"] = optimizer.betas
        events[f"{prefix}_epsilon"] = optimizer.eps
    for key, span in (
        ("opt_learning_rate_warmup", schedule.warmup),
        (f"{prefix}_learning_rate_hold", schedule.hold),
    ):
        amount, unit = split_span(span)
        if unit == "run" and settings.max_steps:
            amount, unit = amount * settings.max_steps, "steps"
        elif unit == "run":
            amount, unit = amount * settings.max_epochs, "epochs"
        events[f"{key}_{unit}"] = amount
    if schedule.name == "exponential":  # MLPerf logs the decay factor under this name
        events[f"{prefix}_learning_rate_decay_poly_power"] = schedule.factor
        events["opt_learning_rate_alt_decay_func"] = True
        events["opt_learning_rate_alt_warmup_func"] = True
    return events
