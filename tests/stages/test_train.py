"""The train stage as users run it: under torchrun, in processes that can be killed."""

import os
import pty
import re
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from helpers import ENVIRONMENT, is_alive, run, stapes, wait_for
from stapes.training.run_folder import Training


def final_weights(folder):
    return (folder / Training.load(folder).history[-1].weights_file).read_bytes()


@pytest.mark.slow
def test_a_killed_run_resumes_and_other_settings_or_data_start_afresh(
    prepared, tmp_path, request, capsys
):
    train = [*prepared.train, "--set=train.max_epochs=25", f"--out={tmp_path}/out"]
    with subprocess.Popen(train, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as launcher:
        wait_for(lambda: list(tmp_path.glob("runs/*/epoch-2.safetensors")))
        launcher.kill()
    assert not (tmp_path / "out").exists()
    assert "Resuming after step" in run(*train).stdout
    resumed = final_weights(tmp_path / "out")
    assert "Reusing the finished run" in run(*train, "--set=train.log.every_steps=7").stdout
    request.getfixturevalue("worker_in_process")  # what follows is no matter of processes
    assert stapes(*train[1:], f"--runs={tmp_path}/elsewhere") == 0
    assert final_weights(tmp_path / "out") == resumed

    data = shutil.copytree(prepared.data, tmp_path / "data")
    manifest = (data / "train.jsonl").read_text()
    (data / "train.jsonl").write_text(manifest.replace('"checksum":"', '"checksum":"0', 1))
    assert stapes(*train[1:], f"--data={data}") == 1
    assert "is for other audio" in capsys.readouterr().err
    (data / "train.jsonl").write_text(manifest.replace('"text":"', '"text":"spell ', 1))
    for change in ("--set=train.lr=1e-3", f"--data={data}"):
        assert stapes(*train[1:], change) == 0
        assert "epoch 1/25" in capsys.readouterr().err
        assert final_weights(tmp_path / "out") != resumed
    assert len(list(tmp_path.glob("runs/*/training.json"))) == 3


@pytest.mark.usefixtures("preloaded")
def test_two_processes_train_a_pruned_conformer_on_live_features(prepared, tmp_path):
    features = tmp_path / "features"
    options = (f"--data={prepared.data}", f"--out={features}", f"--recipe={prepared.recipe}")
    assert stapes("features", *options, "--set=features.speeds=[1]") == 0
    settings = (
        "train.processes=2 train.max_epochs=4 augment.speed=0.1 loss.type=pruned loss.ctc_weight=0 "
        "model.encoder.heads=2 model.monotonic=false"
    )
    output = run(
        *prepared.train, f"--features={features}", f"--out={tmp_path}/out", "--set", settings
    )
    assert output.stdout.count("Training") == output.stdout.count("2 × CPU") == 1
    first, *_, last = Training.load(tmp_path / "out").history
    assert last.train.keys() == {"transducer", "simple"}
    assert last.dev["loss"] < first.dev["loss"]


@pytest.mark.usefixtures("preloaded")
def test_a_mistake_found_by_a_worker_shows_no_traceback(prepared, tmp_path):
    result = run(*prepared.train, f"--out={tmp_path}/out", "--set=train.metric=ver", check=False)
    assert result.returncode == 1
    assert "Did you mean 'wer'?" in result.stdout and "Traceback" not in result.stdout


def test_a_terminal_gets_a_live_bar_and_the_log_gets_plain_lines(prepared, tmp_path):
    screen, terminal = pty.openpty()
    command = [*prepared.train, f"--out={tmp_path}/out", f"--log={tmp_path}/log"]
    shown = b""
    with subprocess.Popen(command, env=ENVIRONMENT | {"TERM": "xterm"}, stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the terminal has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"Epoch 2/2" in shown and b"epoch 1/2" not in shown
    log = (tmp_path / "log").read_text()
    assert "epoch 1/2" in log and "\x1b" not in log


def start_training(prepared, tmp_path, settings):
    command = [
        *prepared.train,
        f"--out={tmp_path}/out",
        "--set=train.max_epochs=9999",
        "--set",
        settings,
    ]
    return psutil.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True)


@pytest.mark.timeout(150)
def test_a_second_job_waits_and_a_signal_to_every_process_saves(prepared, tmp_path):
    first = start_training(prepared, tmp_path, "train.processes=2 train.workers=1")
    wait_for(lambda: list(tmp_path.glob("runs/*/epoch-1.safetensors")))
    second = start_training(prepared, tmp_path, "")
    try:
        assert "Another process is training" in second.stderr.readline()
        for process in [first, *first.children(recursive=True)] * 2:  # as a scheduler may
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        told = first.stderr.read()
        assert first.wait() == 75 and "Traceback" not in told, told
        [step] = re.findall(r"paused: the job received SIGTERM, .* at step (\d+)", told)

        assert any(f"Resuming after step {step}\n" == line for line in second.stderr)
        workers = second.children(recursive=True)
        second.kill()
        wait_for(lambda: not any(map(is_alive, workers)), seconds=10)
        assert workers and len(list(tmp_path.glob("runs/*/"))) == 1
    finally:
        for launcher in (first, second):
            with suppress(psutil.NoSuchProcess):
                launcher.kill()
            launcher.stderr.close()


def test_the_first_ctrl_c_asks_for_a_save_and_the_second_does_not_wait(tmp_path):
    program = f"""
import functools, os, pathlib, signal
from stapes.training.distributed import launch
file = pathlib.Path({str(tmp_path)!r}) / "signal"
with launch.on_signals(functools.partial(launch._pass_on, file)):
    for _ in range(2):
        signal.raise_signal(signal.SIGINT)
        print(file.read_text(), flush=True)
"""
    result = run("python", "-c", program, check=False)
    assert (result.returncode, result.stdout) == (130, "SIGINT\n")
