"""On the two-node cluster that with_slurm.sh starts."""

import os
import re
import shlex
import subprocess
import time

import pytest
from projects import Project, RoughProject

from helpers import ENVIRONMENT, run, wait_for
from stapes.io.files import read_json, read_json_lines
from stapes.training.run_folder import Training

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.timeout(900),
    pytest.mark.skipif("STAPES_TEST_SLURM" not in os.environ, reason="run `make test-slurm`"),
]


def jobs(comment):
    """As `scontrol` describes them, oldest first."""
    lines = run("scontrol", "--oneliner", "show", "job").stdout.splitlines()
    return [
        dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if f"Comment={comment}" in line
    ]


def wait_for_more_steps(runs):
    def size():
        return sum(path.stat().st_size for path in runs.glob("*/log.jsonl"))

    before = size()
    wait_for(lambda: size() > before + 2000, seconds=400)


def test_the_pipeline_runs_and_a_two_node_training_outlives_its_jobs(tmp_path):
    project = Project.create(tmp_path)
    refused = project.run("snakemake", "--profile=profiles/slurm", "-n", check=False)
    assert "Rename it, or link to it, without $" in refused
    project.rename_corpus("it's mine")
    settings = "train.max_epochs=60"
    cluster = (
        "slurm.train.nodes=2 slurm.train.cpus=1 slurm.train.gpus=2 slurm.train.gpu_model=mock "
        "slurm.train.minutes=30 slurm.features.shards=2 slurm.features.cpus=1 "
        "slurm.decode.shards=2 slurm.decode.gpus=1 slurm.decode.cpus=1 slurm.partition=main"
    )
    command = [
        *("snakemake", "--profile=profiles/slurm", "train_tiny", "--slurm-status-command=squeue"),
        *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
        "--config",
    ]
    log = tmp_path / "snakemake.log"
    with log.open("w") as stream:
        options = {"cwd": project.folder, "env": ENVIRONMENT, "stdout": stream, "stderr": stream}
        snakemake = subprocess.Popen([*command, f"set={settings} {cluster}"], **options)

    def pauses():
        entries = (
            e for file in project.root.glob("runs/*/log.jsonl") for e in read_json_lines(file)
        )
        return [entry["reason"].split()[-1] for entry in entries if entry["kind"] == "pause"]

    def latest_run():
        return [(job["JobId"], job["Restarts"]) for job in jobs("rule_train")][-1]

    try:
        for interruption in ("USR1", "CANCEL", "REQUEUE"):
            wait_for(
                lambda: "RUNNING" in [j["JobState"] for j in jobs("rule_train")] or time.sleep(1),
                300,
            )
            wait_for_more_steps(project.root / "runs")
            interrupted = latest_run()
            if interruption == "USR1":
                run("scancel", "--signal=USR1", interrupted[0])
            else:  # an urgent job wants its GPUs
                run("scontrol", "update", "PartitionName=main", f"PreemptMode={interruption}")
                run("sbatch", "-p", "urgent", "--gres=gpu:2", "-o", "/dev/null", "--wrap=true")
            wait_for(lambda: latest_run() != interrupted or time.sleep(1))  # noqa: B023
            wait_for(lambda: jobs("rule_train")[-1]["JobState"] != "COMPLETING" or time.sleep(1))
        assert snakemake.wait(600) == 0
    finally:
        snakemake.kill()  # it answers SIGTERM by waiting for its jobs
        for file in [log, *project.folder.glob(".snakemake/slurm_logs/**/*.log")]:
            print(file, file.read_text()[-3000:])

    trainings = jobs("rule_train")
    ends = [(job["JobState"], job["Restarts"]) for job in trainings]
    assert ends == [("FAILED", "0"), ("PREEMPTED", "0"), ("COMPLETED", "1")]
    asked = {"NumNodes": "2", "NumTasks": "2", "TresPerNode": "gres:gpu:mock:2"}
    asked |= {"TimeLimit": "00:30:00", "MinMemoryNode": "64G"}
    assert asked.items() <= trainings[0].items()
    assert len(jobs("rule_features_shard")) == 2
    assert [job["TresPerNode"] for job in jobs("rule_decode_shard")] == ["gres:gpu:1"] * 2
    assert "TresPerNode" not in jobs("rule_decode_wildcards")[0]

    assert pauses() == ["SIGUSR1", "SIGTERM", "SIGTERM"]

    mistake = f"set={settings} {cluster} slurm.train.nodes=1 train.freeze=[nothing]"
    printed = project.run(*command, mistake, "name=mistaken", check=False)
    assert [job["JobState"] for job in jobs("rule_train")[len(trainings) :]] == ["FAILED"]
    assert printed.count("train.freeze: the model has no 'nothing'") == 1, printed

    # Two processes on one machine, never interrupted, and no shards.
    project.snakemake(
        "--until", "decode", "--config", "out=local", f"set={settings} train.processes=2"
    )
    local = project.folder / "local" / project.corpus.name / "tiny"
    for name in ("model/model.safetensors", "test.hyp"):
        assert (local / name).read_bytes() == (project.results / name).read_bytes()
    assert (project.results / "report.html").exists()


def test_rough_recordings_are_heard_in_shards_on_gpus(trained, prepared, tmp_path):
    project = RoughProject.create(tmp_path, trained, prepared)
    project.set("label.teacher", str(trained / "model"))
    project.set("slurm.partition", "main")
    for stage in ("segment", "label"):
        project.set(f"slurm.{stage}", {"shards": 2, "gpus": 1, "cpus": 1, "memory_gb": 1})
    project.run(
        *("snakemake", "--profile=profiles/slurm", "--slurm-status-command=squeue"),
        *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
        *("--until", "segment", "label"),
    )
    for stage, recordings in ("segment", 4), ("label", 2):
        assert [job["TresPerNode"] for job in jobs(f"rule_{stage}_shard")] == ["gres:gpu:1"] * 2
        assert "TresPerNode" not in jobs(f"rule_{stage}_wildcards")[0]
        [summary] = map(read_json, project.root.glob(f"shared/{stage}-*/*/summary.json"))
        assert summary["recordings"] == recordings <= summary["utterances"]


def test_a_stage_alone_under_sbatch_pauses_before_its_time_limit(prepared, tmp_path):
    train = [*prepared.train, f"--out={tmp_path}/out", "--set=train.max_epochs=40"]
    script = f"--wrap=srun --ntasks-per-node=1 {shlex.join(train)}"

    def submit(minutes):
        options = (
            "--partition=urgent",
            f"--time={minutes}",
            "--nodes=2",
            f"--output={tmp_path}/job.log",
        )
        status = run("sbatch", "--wait", *options, script, check=False).returncode
        return status, (tmp_path / "job.log").read_text()

    status, log = submit(minutes=2)  # no more than the margin
    assert status == 75 and "the job's time is up, so training is saved at step 1." in log, log
    status, log = submit(minutes=20)
    assert status == 0 and "Resuming after step 1\n" in log, log
    assert Training.load(tmp_path / "out").record["environment"]["hardware"].startswith("2 × CPU")
