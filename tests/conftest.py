import gc
import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from filelock import FileLock
from hypothesis import settings
from preloading import preloading
from projects import PlainProject

from helpers import AS_WORKER, TINY_RECIPE, run, spoken_rows, stapes, write_kaldi
from stapes.audio.reading import read_clip, resample
from stapes.corpus.manifest import read_split
from stapes.text.vocabulary import Vocabulary

# The tests run in parallel, so each gets one core. A stage then starts no pool of processes unless
# a test gives it `--jobs`. pytest-xdist's workers inherit this, so it limits NumPy's threads too.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# Autograd counts its devices once. After a torch.export it would count a fake GPU and start a
# thread for it, and then refuse to work in the ranks that some tests fork.
torch.ones((), requires_grad=True).backward()
# A full pass of the garbage collector takes half a second here, so make those as rare as
# the `stapes` program does.
gc.set_threshold(*gc.get_threshold()[:2], 200)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Tests that ask for more time go first, so that no worker ends the run alone with one."""
    usual = float(config.getini("timeout"))

    def allowed_seconds(item):
        marker = item.get_closest_marker("timeout")
        return max(marker.args[0], usual) if marker else usual

    items.sort(key=allowed_seconds, reverse=True)


def pytest_collection_finish():
    """What has been imported lasts, so the garbage collector need never look at it again."""
    gc.freeze()


@pytest.fixture
def tmp_path(tmp_path, request):
    """pytest's, but a test that passes leaves no large files, since they may be in memory."""
    failures = request.session.testsfailed
    yield tmp_path
    if request.session.testsfailed == failures:
        for folder, _, names in os.walk(tmp_path):
            for file in (Path(folder, name) for name in names):
                with suppress(OSError):  # the test may have made its folder read-only
                    if file.lstat().st_size > 100_000:
                        file.unlink()


@pytest.fixture
def preloaded():
    """The test's commands start at once. `preloading` says which tests must do without."""
    with preloading():
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("STAPES_TEST_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real speech: see STAPES_TEST_DATA in docs/architecture.md")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A tiny corpus, taken through the stages before training, each run alone."""
    root = tmp_path_factory.mktemp("prepared")
    at = SimpleNamespace(
        **{name: root / name for name in ("data", "features", "cmvn", "vocab")},
        recipe=root / "tiny.yaml",
        corpus=write_kaldi(root / "corpus", spoken_rows(24)),
    )
    rows = (line.split(maxsplit=1) for line in (at.corpus / "text").read_text().splitlines())
    lines = (f"{key} {text.upper()}\n" for key, text in rows)
    (at.corpus / "translation").write_text("".join(lines))
    at.vocabulary = lambda: Vocabulary.load(at.vocab)
    at.recipe.write_text(TINY_RECIPE)
    for stage, *options in (
        ("prepare", "--source", at.corpus, "--out", at.data),
        ("features", "--data", at.data, "--out", at.features),
        ("cmvn", "--features", at.features, "--out", at.cmvn),
        ("vocab", "--data", at.data, "--out", at.vocab),
    ):
        assert stapes(stage, *options, "--recipe", at.recipe) == 0
    names = ("data", "features", "cmvn", "vocab", "recipe")
    at.train = ["stapes", "train", *(f"--{name}={getattr(at, name)}" for name in names)]
    return at


@pytest.fixture(scope="session")
def prepared_mels(prepared, tmp_path_factory):
    """The same, with features from which speech can be made."""
    root = tmp_path_factory.mktemp("mels")
    at = SimpleNamespace(data=prepared.data, features=root / "features", cmvn=root / "cmvn")
    assert stapes("features", "--data", at.data, "--out", at.features, "--recipe", "tacotron2") == 0
    assert stapes("cmvn", "--features", at.features, "--out", at.cmvn, "--recipe", "tacotron2") == 0
    return at


@pytest.fixture(scope="session")
def trained(prepared, tmp_path_factory):
    """A results folder whose model has learnt the tiny training set by heart."""
    augmentations = ("tempo", "warp", "hiss", "frequency_masks", "time_masks_per_second")
    plain = " ".join(f"augment.{name}=0" for name in augmentations)
    settings = f"train.max_epochs=120 train.lr=1e-2 model.encoder.dropout=0 {plain}"
    # pytest-xdist's workers share the run, so the first trains it and the others reuse it.
    shared = tmp_path_factory.getbasetemp()
    runs = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "trained-runs"
    results = tmp_path_factory.mktemp("trained")
    with FileLock(runs.with_suffix(".lock")):
        run(*prepared.train, "--runs", runs, "--out", results / "train", "--set", settings)
    assert stapes("average", "--train", results / "train", "--out", results / "model") == 0
    return results


@pytest.fixture(scope="session")
def long_recording(prepared, tmp_path_factory):
    """What `trained` has learnt, end to end in stereo at 22,050 Hz, and each utterance's end."""
    utterances = read_split(prepared.data, "train")[:10]
    clips = [read_clip(utterance.clip)[0] for utterance in utterances]
    samples = resample(np.concatenate(clips), 16000, 22050)
    soundfile.write(
        file := tmp_path_factory.mktemp("long") / "a talk.flac", np.stack([samples] * 2, 1), 22050
    )
    return SimpleNamespace(
        file=file,
        texts=[u.text for u in utterances],
        ends=np.cumsum([u.duration for u in utterances]),
    )


@pytest.fixture(scope="session")
def restore_finished_project(tmp_path_factory):
    """A function that gives a project in which DVC and then Snakemake have finished.

    Put its tests in the `xdist_group` "finished_project", so that it is made once.
    """
    project = PlainProject.create(tmp_path_factory.mktemp("finished"))
    with preloading():
        project.dvc("repro")
        project.snakemake()
    assert not project.has_trained
    project.commit()
    return project.keep()


@pytest.fixture
def worker_in_process(monkeypatch):
    """`stapes train` then works in this process, as it would under torchrun."""
    for name, value in AS_WORKER.items():
        monkeypatch.setenv(name, value)
    yield
    torch.set_flush_denormal(False)  # the worker turns it on, and no later test should inherit that
