"""The `train` stage: find the run for a request, and train it under torchrun unless it is finished.

This module imports no torch, so a finished run is reused at once. `worker.py` does the training.
"""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stapes.config import settings_file_tree
from stapes.config.assignments import to_yaml
from stapes.io.files import check_replaceable, write_text
from stapes.recipe import Recipe
from stapes.runs import finding
from stapes.runs.definition import RunDefinition
from stapes.runs.inputs import InputPaths
from stapes.stages import StrPath, explaining_os_errors
from stapes.training import run_folder
from stapes.training.distributed.launch import launch, under_torchrun
from stapes.training.distributed.slurm import nodes_of_step
from stapes.training.history import ValidationPoint
from stapes.training.interrupts import Interrupts, on_signals


@dataclass(frozen=True)
class FinishedRun:
    """The result of `train`.

    Attributes:
        folder: The stage's output, with the kept epochs' weights and the logs. `average` takes it.
    """

    folder: Path

    @property
    def history(self) -> list[ValidationPoint]:
        """The training losses and dev metrics at each validation: by default, of each epoch."""
        # Read on use: the other nodes of a cluster may not see the file yet when `train` returns.
        return run_folder.Training.load(self.folder).history


@explaining_os_errors()
def train(
    data: StrPath,
    out: StrPath,
    recipe: Recipe,
    *,
    features: StrPath | None = None,
    cmvn: StrPath | None = None,
    vocab: StrPath | None = None,
    resolved: StrPath | None = None,
    runs: StrPath | None = None,
    name: str = "",
    worker_arguments: Sequence[str] = (),
) -> FinishedRun:
    """Train a model. The same call resumes an interrupted run, and reuses a finished one.

    It starts `train.processes` workers under torchrun, which log to stderr, and waits for them. In
    a process that torchrun has started, it acts as one of the workers instead. Call it from the
    main thread, because it handles signals in order to save a checkpoint.

    Args:
        data: The output of `prepare`.
        out: The folder for the finished run's weights and logs. It is replaced as a whole.
        recipe: Its `model`, `loss`, `batch`, `augment` and `train` sections are used. The earlier
            stages' settings are read from their outputs.
        features: The output of `features`, if the model uses it.
        cmvn: The output of `cmvn`, if the model uses it.
        vocab: The output of `vocab`, if the model uses it.
        resolved: The output of `resolve`, if any. A new run records what each `auto` came to. For
            this and the three before it, an empty string means none.
        runs: The folder in which every run keeps its checkpoints. By default, `runs` beside `out`.
        name: What `stapes runs` and TensorBoard call the run. By default, the name of `out`, or for
            `NAME/train`, NAME.
        worker_arguments: For the command line only: its own arguments, which each worker then
            repeats. By default the workers get this call's paths and a copy of `recipe`.

    Returns:
        The finished run.

    Raises:
        Paused: If a signal or a limit in `train.job` paused the run. It is a StapesError.
        StapesError: If the inputs do not match each other or the recipe, if `out` holds other
            files, or if training fails.
    """
    out = Path(out)
    check_replaceable(out, run_folder.OUTPUT_FILES)
    recipe = recipe.keeping_enough()
    paths = InputPaths(
        Path(data), _path(features), _path(cmvn), _path(vocab), resolved=_path(resolved)
    )
    runs_folder = _path(runs) or Path(os.path.abspath(out)).parent / "runs"
    if under_torchrun():
        _work(recipe, paths, runs_folder, out, name)
        return FinishedRun(out)

    definition, nodes = RunDefinition(recipe, paths, runs_folder, out, name), nodes_of_step()
    folder = finding.choose(definition).folder
    if not nodes and run_folder.is_finished(folder):
        with run_folder.run_lock(folder):
            finding.reuse(folder, definition)
    elif worker_arguments:
        with _restoring_environment():
            launch(worker_arguments, recipe.train.processes, nodes, bool(definition.base))
    else:
        with _restoring_environment(), _arguments_for(recipe, definition) as arguments:
            launch(arguments, recipe.train.processes, nodes, bool(definition.base))
    return FinishedRun(out)


def _path(path: StrPath | None) -> Path | None:
    return Path(path) if path else None


def _work(recipe: Recipe, paths: InputPaths, runs_folder: Path, out: Path, name: str) -> None:
    """Train as one of torchrun's workers."""
    # DDP would warn in every run that it looked for unused parameters and found none.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    interrupts = Interrupts()
    with on_signals(interrupts.note):  # from before the slow import of torch
        from stapes.stages.worker import work
        from stapes.training.distributed.world import join_world

        definition = RunDefinition(recipe, paths, runs_folder, out, name)
        with join_world() as world:
            if not world.is_rank0:
                logging.getLogger("stapes").setLevel(logging.ERROR)
            work(definition, world, interrupts)


@contextmanager
def _arguments_for(recipe: Recipe, definition: RunDefinition) -> Iterator[list[str]]:
    """Yield the arguments of `stapes` that make the same request, with the recipe in a file."""
    settings = settings_file_tree(recipe, [*Recipe.model_fields])
    paths = definition.inputs.paths
    with tempfile.TemporaryDirectory(prefix="stapes-") as folder:
        file = Path(folder, "settings.yaml")
        write_text(file, to_yaml(settings | definition.recipe.note_for_training()))
        options = {
            "data": paths.data,
            "features": paths.features,
            "cmvn": paths.cmvn,
            "vocab": paths.vocab,
            "resolved": paths.resolved,
            "runs": definition.runs,
            "out": definition.out,
            "name": definition.name,
            "recipe": file,
        }
        yield ["train", *(f"--{name}={path}" for name, path in options.items() if path)]


@contextmanager
def _restoring_environment() -> Iterator[None]:
    """Undo what `launch` sets for the workers. Its OMP_NUM_THREADS would slow later stages down."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
