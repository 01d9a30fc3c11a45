"""What a Snakemake run shows: a line for each stage, and at the end why any stage stopped.

Snakemake's own account, with a block for each job, still goes whole into its log in `.snakemake/`.
"""

from __future__ import annotations

import atexit
import logging
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.io.console import QUIET, VERBOSE, last_words_in
from stapes.pipeline.graph import CURATING, STAGES

if TYPE_CHECKING:
    from snakemake.workflow import Workflow

SETTINGS_RULE = "settings"
SHARD_RULES = tuple(f"{stage}_shard" for stage in (*CURATING, "features", "decode"))
# Snakemake's messages about its routine: those that carry an event, and the others by their text.
ROUTINE_EVENTS = (
    *("workflow_started", "run_info", "resources_info", "progress"),
    *("job_info", "group_info", "job_started", "job_finished"),
)
ROUTINE = re.compile(
    r"Building DAG|Using shell|Conda environments: ignored|Select jobs"
    r"|Removing (temporary output|output files of failed job)|Shutting down|Exiting because a job"
    r"|Will exit after finishing|Job failed, going on|Trying to restart|Complete log|Elapsed time"
    r"|WorkflowError:\s+At least one job"
    r"|RuleException:\s+CalledProcessError.*stapes \w+ .*--log=",  # the stage's own message follows
    re.DOTALL,
)


class Terminal(logging.Filter):
    """A filter for Snakemake's console, which prints short lines in place of what it drops.

    Args:
        workflow: Snakemake's `workflow`.
        is_cluster: Whether jobs run on other machines. Their output then goes to SLURM's logs, and
            stays whole.
    """

    def __init__(self, workflow: Workflow, is_cluster: bool) -> None:
        super().__init__()
        self.workflow, self.is_cluster = workflow, is_cluster
        self.is_executing = False  # `--summary`, `--lint` and the like answer through the log
        self.started: dict[int, str] = {}  # each job's title, by its id
        self.running: set[int] = set()
        self.stopped: dict[int, str] = {}  # the message of each job that paused or failed

    def install(self) -> None:
        """Take over the console, unless the user has asked for more, or less, or a dry run."""
        asked = self.workflow.output_settings
        has_choice = asked.dryrun or asked.verbose or asked.quiet or asked.printshellcmds
        if has_choice or os.environ.get(VERBOSE) or not self.workflow.is_main_process:
            return
        for handler in logging.getLogger("snakemake.logging").handlers:
            if handler.name == "DefaultStreamHandler":  # a logger plugin may have replaced it
                handler.addFilter(self)
                atexit.register(self._print_stopped)
                if not self.is_cluster:
                    os.environ[QUIET] = "1"

    def filter(self, record: logging.LogRecord) -> bool:
        """Whether Snakemake is to print this record itself."""
        event = str(getattr(record, "event", ""))
        self.is_executing |= event == "workflow_started"
        if not self.is_executing:
            return True
        fields = vars(record)
        if event == "job_info":
            self._on_start(fields["jobid"], fields["rule_name"], dict(fields["wildcards"]))
            if fields["rule_msg"]:  # the `message:` of a user's rule
                _print(f"  {fields['rule_msg']}")
        elif event == "job_finished":
            self.running.discard(fields["job_id"])
        elif event == "job_error":
            remark = fields["rule_msg"] or ""
            return self._on_error(fields["jobid"], fields["rule_name"], fields["log"], remark)
        return not (event in ROUTINE_EVENTS or ROUTINE.match(str(record.msg)))

    def _is_shown(self, rule: str) -> bool:
        return rule != SETTINGS_RULE and not self.workflow.get_rule(rule).norun

    def _on_start(self, job: int, rule: str, wildcards: dict[str, str]) -> None:
        if not self._is_shown(rule):
            return
        if job in self.stopped:
            _print(self.stopped.pop(job).replace("stapes: error:", "stapes: trying again after:"))
        about = (value for name, value in wildcards.items() if name not in ("key", "shards"))
        self.started[job] = title = " ".join([rule, *about])
        self.running.add(job)
        jobs = self.workflow.dag.needrun_jobs(exclude_finished=False)
        total = sum(self._is_shown(each.rule.name) for each in jobs)
        _print(f"[{[*self.started].index(job) + 1}/{total}] {title}")

    def _on_error(self, job: int, rule: str, logs: list[str], remark: str) -> bool:
        """Keep a stage's message for the end. For a user's rule, Snakemake's report stands."""
        self.running.discard(job)
        message = last_words_in(Path(logs[0])) if logs else ""
        if not message and rule not in (*STAGES, *SHARD_RULES):
            return True
        if job not in self.stopped:  # Snakemake reports each error again as it exits
            title = self.started.get(job, rule)
            message = message or f"stapes: error: {title} was killed, or crashed. {remark}".strip()
            self.stopped[job] = f"{message}\nThe log of {title}: {logs[0]}"
            if self.running or self.workflow.scheduler.keepgoing:
                _print(f"{title} has stopped. The reason follows when the other jobs have ended.")
        return False

    def _print_stopped(self) -> None:
        for message in self.stopped.values():
            _print(message)


def _print(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
