"""MLPerf's `:::MLLOG` events."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stapes.files import append_line
from stapes.spans import split_span
from stapes.training.config import TrainSettings
from stapes.training.history import Epoch, reached_target
from stapes.training.observer import Observer
from stapes.training.runs import MLLOG


class MlLog(Observer):
    def __init__(self, folder: Path, settings: TrainSettings, facts: Mapping[str, Any]) -> None:
        """`facts` are events for the head of the log, beside those that the settings give."""
        self.settings = settings
        self.file = folder / MLLOG
        written = self.file.read_bytes() if self.file.exists() else b""
        self.running = b'"run_start"' in written
        if not written:
            self._event("init_start")
            for key, value in {**_setup(settings), **facts, **settings.log.mllog_fields}.items():
                if key == "weights_initialization":
                    for tensor in value:
                        self._event(key, tensor=tensor)
                else:
                    self._event(key, value)

    def epoch_begins(self, epoch: int) -> None:
        if not self.running:
            self._event("init_stop")
            self._event("run_start")
            self.running = True
        self._event("block_start", first_epoch_num=epoch, epoch_count=1)
        self._event("epoch_start", epoch_num=epoch)

    def validation_begins(self, epoch: int) -> None:
        self.validation_began = time.time()

    def epoch_ended(self, epoch: Epoch, samples: Sequence[str]) -> None:
        # Written only now, because a validation that is interrupted begins again.
        number, dev = epoch.epoch, epoch.dev
        self._event("epoch_stop", at=self.validation_began, epoch_num=number)
        self._event("eval_start", at=self.validation_began, epoch_num=number)
        accuracy = dev["wer"] / 100 if "wer" in dev else dev[self.settings.metric]
        self._event("eval_accuracy", accuracy, epoch_num=number)
        self._event("eval_stop", epoch_num=number)
        self._event("block_stop", first_epoch_num=number)

    def run_ended(self, history: Sequence[Epoch]) -> None:
        reached = self.settings.stop.target is None or reached_target(history, self.settings)
        self._event("run_stop", status="success" if reached else "aborted")

    def _event(self, key: str, value: Any = None, at: float = 0, **metadata: Any) -> None:
        kinds = {"start": "INTERVAL_START", "stop": "INTERVAL_END"}
        event = {
            "namespace": "",
            "time_ms": int(1000 * (at or time.time())),
            "event_type": kinds.get(key.rpartition("_")[2], "POINT_IN_TIME"),
            "key": key,
            "value": value,
            "metadata": {"file": "mllog.py", "lineno": sys._getframe(1).f_lineno, **metadata},
        }
        append_line(self.file, f":::MLLOG {json.dumps(event)}")


def _setup(settings: TrainSettings) -> dict[str, Any]:
    optimizer, schedule = settings.optimizer, settings.schedule
    own = f"opt_{optimizer.name}"
    setup = {
        "seed": settings.seed,
        "gradient_accumulation_steps": settings.accumulate,
        "model_eval_ema_factor": settings.ema,
        "opt_name": optimizer.name,
        "opt_base_learning_rate": settings.lr,
        "opt_weight_decay": optimizer.weight_decay,
        "opt_gradient_clip_norm": settings.clip_norm,
        f"{own}_learning_rate_min": schedule.min_lr,
    }
    if optimizer.name not in ("sgd", "adadelta"):
        setup[f"{own}_beta_1"], setup[f"{own}_beta_2"] = optimizer.betas
        setup[f"{own}_epsilon"] = optimizer.eps
    for key, span in (
        ("opt_learning_rate_warmup", schedule.warmup),
        (f"{own}_learning_rate_hold", schedule.hold),
    ):
        amount, unit = split_span(span)
        if unit == "run":
            amount, unit = amount * settings.max_epochs, "epochs"
        setup[f"{key}_{unit}"] = amount
    if schedule.name == "exponential":  # MLPerf's rules keep its factor under this name
        setup[f"{own}_learning_rate_decay_poly_power"] = schedule.factor
        setup["opt_learning_rate_alt_decay_func"] = True
        setup["opt_learning_rate_alt_warmup_func"] = True
    return setup
