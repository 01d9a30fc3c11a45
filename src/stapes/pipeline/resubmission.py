"""Which SLURM jobs Snakemake submits again: those that ran out of time or were preempted.

Left to itself, Snakemake retries any failure. And its SLURM plugin takes a preempted job to be
running, which under `PreemptMode=CANCEL` it never will be again. Neither has a setting for that, so
this wraps two of the plugin's functions.
"""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.io.console import last_words_in
from stapes.io.machine import output_of
from stapes.training.interrupts import BY_COMMAND, BY_CONTROL_FILE

if TYPE_CHECKING:
    from logging import Logger

    from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
    from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

OWN_FAULTS = ("FAILED", "OUT_OF_MEMORY")  # the states of a job that neither SLURM nor anyone ended


def resubmit_only_interrupted(executor: RemoteExecutor) -> None:
    """Have the SLURM plugin's executor retry a preempted job, and give up on one that failed."""
    import snakemake_executor_plugin_slurm as plugin

    query, report = plugin.query_job_status, executor.report_job_error
    states: dict[str, str] = {}  # by job id

    async def query_job_status(command: str, logger: Logger) -> tuple[dict[str, str] | None, float]:
        found, seconds = await query(command, logger)
        for job, described in (found or {}).items():
            state = described.partition(" ")[0]  # the plugin does not know sacct's `CANCELLED by 0`
            if state != "PREEMPTED":
                states[job] = found[job] = state
            elif states.get(job) == state or _has_ended(job):
                states[job], found[job] = state, "CANCELLED"
        return found, seconds

    def report_job_error(info: SubmittedJobInfo, msg: str = "", **options: object) -> None:
        job, state = info.job, states.get(str(info.external_jobid))
        if state == "PREEMPTED" and not job.is_group():
            job.rule.restart_times += 1  # any stage's, and not against its limit
            msg = f"SLURM job {info.external_jobid} was preempted, and will be submitted again. "
        elif state in OWN_FAULTS and job.rule.name == "train":
            patience = executor.workflow.execution_settings.latency_wait
            last_words = _last_words(info.aux["slurm_logfile"], patience)
            was_asked = BY_COMMAND in last_words or BY_CONTROL_FILE in last_words
            if was_asked or not last_words.startswith("stapes: paused"):
                job.attempt = job.restart_times + 1
            msg = f"{msg} {last_words} "
        report(info, msg, **options)

    plugin.query_job_status, executor.report_job_error = query_job_status, report_job_error


def _has_ended(job: str) -> bool:
    """Whether a preempted job is not queued again. The accounting may show only its earlier run."""
    lines = output_of("squeue", "--me", "--states=all", "--format=%i %T").splitlines()
    states = dict(line.partition(" ")[::2] for line in lines)
    return bool(lines) and states.get(job, "PREEMPTED") == "PREEMPTED"  # no header, no answer


def _last_words(log: Path, seconds: float) -> str:
    """The message with which Stapes ended in a job's log, or "" if it gave none.

    A shared file system may show the end of the log late, so this waits up to `seconds` for one.
    """
    deadline = time.monotonic() + seconds
    while not (message := last_words_in(log)) and time.monotonic() < deadline:
        time.sleep(1)
    return message.partition("\n")[0]  # the job's Snakemake and SLURM write after it
