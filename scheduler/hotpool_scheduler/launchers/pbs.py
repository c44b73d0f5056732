"""PBS Professional and OpenPBS."""

import json
import math
import random
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from hotpool_core.settings import JobOptions
from hotpool_scheduler.launcher import Job, Unreachable
from hotpool_scheduler.launchers import outlook
from hotpool_scheduler.launchers.commands import Command, Result
from hotpool_scheduler.launchers.workload_manager import clock, extra_arguments, not_understood, with_output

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
_FREE = """pbsnodes -a | awk -v RS= '/state = free\\n/ && !/\\n *jobs = / {n++} END {if (NR) print n + 0, NR}'"""
# Free nodes that the site describes as it does one of those named, and so may be in the same queues.
_ALIKE = """pbsnodes -a | awk -v RS= -F '\\n' -v named=" $* " '{
    kind = ""
    for (i = 2; i <= NF; i++)
        if ($i ~ /^ *(queue|partition|resources_available[.].*) = / && $i !~ /[.](host|vnode|.*mem) = /) kind = kind $i
    if (index(named, " " $1 " ")) wanted[kind] = 1
    else if (/state = free\\n/ && !/\\n *jobs = /) free[$1] = kind
} END {for (node in free) if (free[node] in wanted && n++ < 1000) print node}'"""
# 23.06 leaves out the quotes around any text that looks to it like a number, such as `inf`, `000` and `1.`.
_BARE = re.compile(r'^(\s*"[^"\n]*":\s*)([\w.+-]+)(?=,?$)', re.MULTILINE)
_PINNED = "HOTPOOL_PINNED"
_QUEUE_FULL = re.compile(r"would exceed .* limit|Maximum number of jobs already")
_EXPLAIN = 'qstat -x -f -w "$1" | sed -n "s/^ *\\(Exit_status\\|comment\\) = /PBS says \\1: /p"'
_ENDED_MEANWHILE = (35, 153)  # qstat's status if one of the jobs has finished, or is no longer known


class Pbs:
    prologue = """cd "$PBS_O_WORKDIR" || exit
export HOTPOOL_HOSTS=$(cat "$PBS_NODEFILE")
export HOTPOOL_SPAWN='pbs_tmrsh {host}'"""

    def submit(self, name: str, record: str, options: JobOptions, *, trial: bool = False) -> list[str]:
        extras, variables = _apart_from_variables(extra_arguments(options))
        values = [
            ("-q", options.queue),
            ("-A", options.account),
            ("-l", f"select={_select(options)}"),
            ("-l", options.nodes > 1 and "place=scatter"),
            ("-l", options.walltime and f"walltime={clock(options.walltime)}"),
        ]
        argv = [
            "qsub",
            *(word for option, value in values if value for word in (option, str(value))),
            *extras,
            *("-N", name, "-v", ",".join([f"HOTPOOL_REPLICA={record}", *variables]), "-r", "n", "-j", "oe"),
        ]
        # PBS cannot only validate, so a trial submits a held job and deletes it.
        return with_output(["sh", "-c", _TRIAL, "sh", *argv, "-h"] if trial else argv, "-o", "pbs.log")

    def job_id(self, submitted: str) -> str | None:
        found = re.findall(rf"^{_JOB_ID}$", submitted, re.MULTILINE)
        return found[-1] if found else None

    def is_queue_full(self, refusal: Result) -> bool:
        return bool(_QUEUE_FULL.search(refusal.err))

    def find_other_nodes(self, nodes: Sequence[str]) -> Command:
        return Command(["sh", "-c", _ALIKE, "sh", *(node.partition(".")[0] for node in nodes)])

    def leaving_out(self, options: JobOptions, nodes: Sequence[str], others: Sequence[str]) -> JobOptions:
        """PBS cannot exclude a node, so the job names others that are free now. Without those it takes its chance."""
        count, _, each = (select := _select(options)).partition(":")
        if len(others) < options.nodes or not count.isdecimal() or "+" in select or "host=" in select:
            return options
        chunks = (
            [str(int(count) // options.nodes), f"host={node}", each] for node in random.sample(others, options.nodes)
        )
        select = "+".join(":".join(filter(None, chunk)) for chunk in chunks)
        return options.model_copy(update={"select": select, "directives": [*options.directives, f"-v {_PINNED}=yes"]})

    def list_jobs(self, name: str) -> Command:
        return Command(["sh", "-c", _LIST, "sh", name], env={"TZ": "UTC", "LC_ALL": "C"})

    def read_jobs(self, listed: Result) -> list[Job]:
        if listed.status and not (listed.status in _ENDED_MEANWHILE and listed.out.strip()):
            raise Unreachable(f"qselect or qstat failed: {listed.words}")
        if not listed.out.strip():
            return []
        try:
            # PBS leaves control characters unescaped.
            document = json.loads(_BARE.sub(r'\1"\2"', _SELECTED.sub("", listed.out)), strict=False)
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


def _select(options: JobOptions) -> str:
    counts = {"nodes": options.nodes, "gpus": options.gpus, "cpus": options.cpus or 1}
    if options.select:
        return re.sub(r"\{(nodes|gpus|cpus)\}", lambda found: str(counts[found[1]]), options.select)
    memory = options.memory and f"{math.ceil(options.memory / 2**20)}mb"
    each = {"ncpus": options.cpus, "ngpus": options.gpus, "mem": memory}
    return ":".join([str(options.nodes), *(f"{kind}={amount}" for kind, amount in each.items() if amount)])


def _apart_from_variables(arguments: Iterable[str]) -> tuple[list[str], list[str]]:
    """qsub keeps only its last `-v`."""
    others, variables, words = list[str](), list[str](), iter(arguments)
    for word in words:
        if word.startswith("-v"):
            variables += filter(None, [word[2:] or next(words, "")])
        else:
            others.append(word)
    return others, variables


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
    if fields["job_state"] in ("S", "U"):
        return Job(job_id, record, running=False, suspended=True)
    expected = _epoch(fields.get("Execution_Time") or fields.get("estimated", {}).get("start_time"))
    reading = outlook.read(comment := str(fields.get("comment", "")).strip(), outlook.PBS)
    if fields["job_state"] == "H" and not reading.doomed:
        return outlook.HELD.job(job_id, record)  # its comment is from before
    if _PINNED in fields["Variable_List"] and re.search("Can Never Run|Insufficient amount|free nodes", comment):
        return Job(job_id, record, running=False, reason=comment, pinned=True)
    return reading.job(job_id, record, comment, expected)


def _epoch(text: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return datetime.strptime(text, "%a %b %d %H:%M:%S %Y").replace(tzinfo=UTC).timestamp()
    return None


def _seconds(text: Any) -> int | None:
    parts = re.fullmatch(r"(\d+):(\d\d):(\d\d)", str(text))
    return int(parts[1]) * 3600 + int(parts[2]) * 60 + int(parts[3]) if parts else None
