"""Stapes with the lowest versions that it allows, and its TorchScript under older torch.

`make test-versions` installs those environments in `.venv/versions`, and runs these tests.
"""

import json
import re
import tomllib

import pytest
import torch
from packaging.requirements import Requirement
from packaging.version import Version
from random_models import babble, random_bundle, speaking_bundle, text_bundle

from helpers import ROOT, TINY_RECIPE, run, spoken_rows, write_kaldi
from stapes.export.torchscript import save_scripted
from stapes.io.files import read_json

pytestmark = [pytest.mark.versions, pytest.mark.timeout(900)]

ENVIRONMENTS = ROOT / ".venv/versions"
SMALL = "model.encoder.layers=1"
RECOGNISERS = {
    "u2pp": f"{SMALL} model.encoder.positions=wenet",
    "conformer": SMALL,
    "rnnt": SMALL,
    "rnnt_lstm": "model.encoder.width=16",
    "jasper": "",
    "zipformer_streaming": "model.encoder.downsampling=[4]",
}
# As WeNet's runtime does, it feeds the encoder a chunk at a time.
IN_OLD_TORCH = """
import json, sys, torch
waveform, features = torch.tensor(json.load(open("waveform.json"))), torch.load("features.pt")
results = {name: torch.jit.load(f"{name}.pt")(waveform) for name in sys.argv[1:]}
results["lm"] = torch.jit.load("lm.pt")([2, 3, 5])
results["denoiser"] = torch.jit.load("denoiser.pt")(waveform).tolist()
model, outputs = torch.jit.load("u2pp.pt"), []
caches = [torch.zeros(0, 0, 0, 0)] * 2
for step, start in enumerate(range(0, features.size(1) - 6, 16)):
    window = features[:, start : start + 19]
    output, *caches = model.forward_encoder_chunk(window, 4 * step, 8, *caches)
    outputs.append(output)
results["chunks"] = torch.cat(outputs, 1).tolist()
json.dump(results | {"torch": torch.__version__}, open("results.json", "w"))
"""


def programs_of(name):
    if not (folder := ENVIRONMENTS / name / "bin").is_dir():
        pytest.skip(f"{folder.parent} is missing; `make test-versions` installs it")
    return folder


@pytest.fixture(scope="module")
@torch.no_grad()
def scripted(tmp_path_factory):
    """A folder of exports and their inputs, and what today's torch makes of them."""
    folder, waveform = tmp_path_factory.mktemp("scripted"), babble(24000)
    (folder / "waveform.json").write_text(json.dumps(waveform.tolist()))
    torch.save(features := torch.randn(1, 150, 80) * 3 + 15, folder / "features.pt")
    bundles = {name: random_bundle(name, settings) for name, settings in RECOGNISERS.items()}
    bundles |= {"lm": text_bundle("lm_lstm"), "denoiser": speaking_bundle("denoiser")}
    expected = {"chunks": bundles["u2pp"].model(features, torch.tensor([150]), 4, 2)[0]}
    for name, bundle in bundles.items():
        save_scripted(model := bundle.for_inference(), folder / f"{name}.pt")
        expected[name] = model([2, 3, 5] if name == "lm" else waveform)
    return folder, expected


@pytest.mark.parametrize("version", ["2.1.2", "2.3.1"])  # WeNet's runtime pins 2.2
def test_an_older_torch_gives_the_same_from_the_torchscript_export(scripted, version):
    folder, expected = scripted
    run(programs_of(f"torch-{version}") / "python", "-c", IN_OLD_TORCH, *RECOGNISERS, cwd=folder)
    results = read_json(folder / "results.json")
    assert results["torch"].startswith(version)
    assert all(results[name] == expected[name] != "" for name in RECOGNISERS)
    for name in ("chunks", "lm", "denoiser"):
        assert torch.tensor(results[name]).allclose(torch.as_tensor(expected[name]), atol=1e-3)


def test_the_main_job_runs_with_the_lowest_versions(tmp_path):
    programs = programs_of("lowest")
    listing = "import importlib.metadata as m\nfor d in m.distributions(): print(d.name, d.version)"
    lines = run(programs / "python", "-c", listing).stdout.lower().replace("_", "-").splitlines()
    installed = dict(line.split() for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    above = {}
    for text in (*project["dependencies"], *project["optional-dependencies"]["onnx"]):
        bound, name = Version(re.search(r">=([\d.]+)", text)[1]), Requirement(text).name.lower()
        if Version(installed[name]).release[: len(bound.release)] != bound.release:
            above[name] = installed[name]
    assert not above, "something else needs these, so their bounds in pyproject.toml are not true"

    write_kaldi(tmp_path / "calls", spoken_rows(12))
    (tmp_path / "tiny.yaml").write_text(TINY_RECIPE)
    options = {"cwd": tmp_path, "env": {"PATH": f"{programs}:/usr/bin:/bin"}}
    run(programs / "stapes", "init", ".", **options)
    settings = "set=export.formats=[torchscript,onnx] export.check_utterances=2"
    config = "recipe=tiny.yaml", "corpus=calls", settings
    run(programs / "snakemake", "--cores=1", "--config", *config, **options)
    assert "configure" in run(programs / "dvc", "status", **options).stdout
    results = tmp_path / "exp/calls/tiny"
    assert read_json(results / "export/export.json")["formats"]["onnx"]["is_checked_in_runtime"]
    assert (results / "report.html").exists() and read_json(results / "metrics.json")["test"]
