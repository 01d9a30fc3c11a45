"""Slow tests of what a user installs and first runs."""

import json
import shlex
import sys

import numpy as np
import pytest
import soundfile

from helpers import ROOT, TINY_RECIPE, blocks, run, spoken_rows, stapes, write_kaldi

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1500)
def test_the_readme_works_from_an_installed_wheel(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
    [wheel] = tmp_path.glob("dist/*.whl")  # built from the source archive, so that is whole too
    target = tmp_path / "site"
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel
    )
    installed = {"PYTHONPATH": str(target)}
    where = run(
        sys.executable, "-c", "import stapes.io.resources as r; print(r.TEMPLATE)", env=installed
    )
    assert where.stdout.startswith(str(target))

    rows = spoken_rows(24)
    write_kaldi(tmp_path / "recorded", rows)
    lines = (f"recorded/wav/{key}.wav,{text},{speaker}" for key, speaker, text, _ in rows)
    (tmp_path / "calls.csv").write_text("\n".join(["audio,text,speaker", *lines]))
    soundfile.write(tmp_path / "talk.wav", np.concatenate([row[3] for row in rows]), 16000)

    # The README's own commands, with a smaller model that learns just enough to say something,
    # and with one core, since other tests have the rest.
    [commands] = (own for own in blocks("../README.md", "sh") if own.startswith("stapes init"))
    init, enter, *rest = map(shlex.split, commands.replace("--cores all", "--cores 1").splitlines())
    run(*init, cwd=tmp_path, env=installed)
    project = tmp_path / enter[1]
    small = TINY_RECIPE.replace("extends: rnnt", "corpus: ../calls.csv")
    small = small.replace("max_epochs: 2", "max_epochs: 60, lr: 1e-2")
    plain = "augment: {tempo: 0, warp: 0, hiss: 0, frequency_masks: 0, time_masks_per_second: 0}"
    (project / "params.yaml").write_text(small + plain)
    printed = [run(*command, cwd=project, env=installed).stdout for command in rest]
    assert printed[0].count("rule features:") == 1 and printed[0].count("rule train:") == 2
    assert "Best on dev: exp/calls/rnnt+seed=" in printed[1] and "may be chance" in printed[1]
    assert " --> " in (project / "talk.srt").read_text()
    assert (
        "Reusing the finished run"
        in run("dvc", "repro", "train", cwd=project, env=installed).stdout
    )


@pytest.mark.timeout(1500)
def test_the_default_recipe_learns_the_embedded_corpus(tmp_path):
    """It is a healthy run, so nothing is found wrong with it. And it says little."""
    assert stapes("init", tmp_path) == 0
    quiet = {"STAPES_VERBOSE": ""}
    printed = run("snakemake", "--cores", "1", "train_rnnt", cwd=tmp_path, env=quiet).stdout
    assert len(printed.splitlines()) <= 45 and " left\n" in printed
    assert 'class="finding"' not in (tmp_path / "exp/embedded/rnnt/report.html").read_text()
    metrics = json.loads((tmp_path / "exp/embedded/rnnt/metrics.json").read_text())
    assert metrics["test"]["wer"] <= 5
