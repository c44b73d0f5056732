"""PBS Professional and OpenPBS."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from hotpool_core.settings import JobOptions
from hotpool_endpoints.job_script import SCRIPT
from hotpool_scheduler.launcher import Job, Unreachable
from hotpool_scheduler.launchers.commands import Command, Result
from hotpool_scheduler.launchers.workload_manager import clock, extra_arguments, not_understood

_JOB_ID = r"\d+(?:\.[\w.@-]+)?"
# Selecting first keeps a large site's other jobs, megabytes of them, out of the answer.
# Without `-E`, some versions print only the first job. With it, they pass over an ended job in silence, so only
# selecting again tells such a job from one that was left out.
_LIST = """ours() { qselect -u "$(id -un)" -N "$1" || exit 1; }
before=$(ours "$1") || exit
[ -n "$before" ] || exit 0
qstat -E -f -F json $before; status=$?
after=$(ours "$1") || exit
echo; echo selected: $before / $after
exit $status"""
_SELECTED = re.compile(r"\nselected: (.*) /(.*)\s*\Z")
_TRIAL = 'id=$("$@") && qdel "$id"'
_FREE = """pbsnodes -a | awk -v RS= '/state = free\\n/ && !/\\n *jobs = / {n++} END {if (NR) print n + 0}'"""
_EXPLAIN = 'qstat -x -f -w "$1" | sed -n "s/^ *\\(Exit_status\\|comment\\) = /PBS says \\1: /p"'
_ENDED_MEANWHILE = (35, 153)  # qstat's status if one of the jobs has finished, or is no longer known


class Pbs:
    prologue = """cd "$PBS_O_WORKDIR" || exit
export HOTPOOL_HOSTS=$(cat "$PBS_NODEFILE")
export HOTPOOL_SPAWN='pbs_tmrsh {host}'"""

    def submit(self, name: str, record: str, options: JobOptions, *, trial: bool = False) -> list[str]:
        per_node = "".join(f":{kind}={n}" for kind, n in (("ncpus", options.cpus), ("ngpus", options.gpus)) if n)
        values = [
            ("-q", options.queue),
            ("-A", options.account),
            ("-l", f"select={options.select or f'{options.nodes}{per_node}'}"),
            ("-l", options.nodes > 1 and "place=scatter"),
            ("-l", options.walltime and f"walltime={clock(options.walltime)}"),
        ]
        argv = [
            "qsub",
            *(word for option, value in values if value for word in (option, str(value))),
            *extra_arguments(options),
            *("-N", name, "-v", f"HOTPOOL_REPLICA={record}", "-r", "n", "-j", "oe", "-o", "pbs.log"),
        ]
        # PBS cannot only validate, so a trial submits a held job and deletes it.
        return ["sh", "-c", _TRIAL, "sh", *argv, "-h", SCRIPT] if trial else [*argv, SCRIPT]

    def job_id(self, submitted: str) -> str | None:
        found = re.findall(rf"^{_JOB_ID}$", submitted, re.MULTILINE)
        return found[-1] if found else None

    def list_jobs(self, name: str) -> Command:
        return Command(["sh", "-c", _LIST, "sh", name], env={"TZ": "UTC", "LC_ALL": "C"})

    def read_jobs(self, listed: Result) -> list[Job]:
        if listed.status and not (listed.status in _ENDED_MEANWHILE and listed.out.strip()):
            raise Unreachable(f"qselect or qstat failed: {listed.words}")
        if not listed.out.strip():
            return []
        try:
            # PBS leaves control characters unescaped.
            document = json.loads(_SELECTED.sub("", listed.out), strict=False)
            shown = document.get("Jobs", {}) if "pbs_version" in document else document["Jobs"]
            jobs = [_job(job_id, fields) for job_id, fields in shown.items() if fields["job_state"] not in ("F", "X")]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise not_understood("qstat", listed.out) from None
        if missing := _left_out(listed.out, shown):
            raise Unreachable(f"qstat left out jobs that qselect lists: {', '.join(missing)}. {listed.err}".strip())
        return jobs

    def count_free_nodes(self, queue: str | None) -> Command:
        """Of the whole cluster: which nodes a queue may use is each site's own convention."""
        return Command(["sh", "-c", _FREE], timeout=15)

    def count_unasked_gpus(self, options: JobOptions) -> None:
        """PBS tells only of a job that runs."""

    def cancel(self, job_id: str) -> Command:
        return Command(["qdel", job_id])

    def explain(self, job_id: str) -> Command:
        return Command(["sh", "-c", _EXPLAIN, "sh", job_id])


def _left_out(listing: str, shown: Iterable[str]) -> list[str]:
    """Jobs are compared by number, since a server may be named in short or in full."""
    selected = _SELECTED.search(listing)
    before, after = (selected[1].split(), selected[2].split()) if selected else ([], [])
    numbers = {job_id.partition(".")[0] for job_id in shown}
    return [job_id for job_id in before if job_id in after and job_id.partition(".")[0] not in numbers]


def _job(job_id: str, fields: dict[str, Any]) -> Job:
    if not re.fullmatch(_JOB_ID, job_id):
        raise ValueError(job_id)
    record = str(fields["Variable_List"]["HOTPOOL_REPLICA"])
    if fields["job_state"] in ("R", "E"):
        resources = fields.get("Resource_List", {})
        started, walltime = _epoch(fields.get("stime")), _seconds(resources.get("walltime"))
        ends_at = started + walltime if started and walltime else None
        return Job(job_id, record, running=True, ends_at=ends_at, gpus=int(resources.get("ngpus", 0)))
    expected = _epoch(fields.get("estimated", {}).get("start_time"))
    comment = str(fields.get("comment", ""))
    doomed = comment.startswith("Can Never Run") or "too many failed attempts" in comment
    return Job(job_id, record, running=False, reason=comment, expected_start=expected, doomed=doomed)


def _epoch(text: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return datetime.strptime(text, "%a %b %d %H:%M:%S %Y").replace(tzinfo=UTC).timestamp()
    return None


def _seconds(text: Any) -> int | None:
    parts = re.fullmatch(r"(\d+):(\d\d):(\d\d)", str(text))
    return int(parts[1]) * 3600 + int(parts[2]) * 60 + int(parts[3]) if parts else None
