"""Slurm. It needs neither `sacct` nor JSON output."""

import math
import re
import shlex
from collections.abc import Sequence

from hotpool_core.settings import JobOptions
from hotpool_endpoints.node.allocation import LOG
from hotpool_scheduler.launcher import Job, Unreachable
from hotpool_scheduler.launchers import outlook
from hotpool_scheduler.launchers.commands import Command, Result
from hotpool_scheduler.launchers.workload_manager import clock, extra_arguments, not_understood, with_output

# A job's folder is named after its record. Its comment says so too, but sites' plugins rewrite comments.
# A path may hold any character, but never two slashes.
_FORMAT, _END = "%i|%T|%S|%e|%r|%Z//", "//\n"
_LINE = re.compile(r"(\d[^|\s]*)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|([^|]*)\|.*/([^/]+)", re.ASCII | re.DOTALL)
_ENDED = re.compile(r"BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
_QUEUE_FULL = re.compile(r"(QOS|Assoc)?(Max|Grp)SubmitJobs?\w*")
# Drained and planned nodes are idle too, but have other short states. `~` is for those that are powered down.
_FREE = """sinfo --noheader --format='%t %D' "$@" | awk '$1 ~ /^idle~?$/ {n += $2} END {if (NR) print n + 0, NR}'"""
_EXPLAIN = """squeue --noheader --states=all --jobs="$1" --format='Slurm says %T (%r).' |
sed '/COMPLETED/d; s/ (None)//'"""

# A line has a partition, starred if it is the default; whether it shares nodes; and their GPUs, like `gpu:a100:4(S:0)`.
_WHOLE_NODES = """sinfo --noheader --all --format='%P %h %G' | awk -v queue="$1" -v sharing="$2" '
$1 ~ queue && $2 ~ sharing && match($3, /gpu(:[^:,(]+)?:[0-9]+/) {
    n = split(substr($3, RSTART, RLENGTH), parts, ":"); print parts[n]
}'"""


class Slurm:
    prologue = """cd "$SLURM_SUBMIT_DIR" || exit
export HOTPOOL_HOSTS=$(scontrol show hostnames)
export HOTPOOL_SPAWN='srun --overlap --nodes=1 --ntasks=1 --nodelist={host}'
export HOTPOOL_GPUS=$(( ${SLURM_GPUS_ON_NODE:-0} * ${SLURM_JOB_NUM_NODES:-1} )) HOTPOOL_MEMORY_MB=$SLURM_MEM_PER_NODE"""

    def submit(self, name: str, record: str, options: JobOptions, *, trial: bool = False) -> list[str]:
        values = {
            "partition": options.queue,
            "account": options.account,
            "qos": options.qos,
            "time": options.walltime and clock(options.walltime),
            "nodes": options.nodes,
            "ntasks-per-node": 1,
            "cpus-per-task": options.cpus,
            "mem": options.memory and f"{math.ceil(options.memory / 2**20)}M",
            "gres": options.gpus and ":".join(filter(None, ["gpu", options.gpu_type, str(options.gpus)])),
        }
        # The last of two options wins: directives may replace the resources, but not what identifies the job.
        argv = [
            "sbatch",
            *(f"--{option}={value}" for option, value in values.items() if value),
            *extra_arguments(options),
            *(f"--job-name={name}", f"--comment={record}", "--open-mode=append", "--no-requeue"),
            "--test-only" if trial else "--parsable",
        ]
        return with_output(argv, "--output", LOG)

    def job_id(self, submitted: str) -> str | None:
        # A site's submit filter may print lines of its own.
        found = re.findall(r"^(\d+)(?:;\S+)?$", submitted, re.MULTILINE)
        return found[-1] if found else None

    def is_queue_full(self, refusal: Result) -> bool:
        return bool(_QUEUE_FULL.search(refusal.err))

    def find_other_nodes(self, nodes: Sequence[str]) -> None:
        """Slurm finds them."""

    def leaving_out(self, options: JobOptions, nodes: Sequence[str], others: Sequence[str]) -> JobOptions:
        theirs = re.findall(r"(?:^| )(?:--exclude[= ]|-x ?)(\S+)", " ".join(extra_arguments(options)))
        exclude = shlex.quote(f"--exclude={','.join([*theirs[-1:], *nodes])}")
        return options.model_copy(update={"directives": [*options.directives, exclude]})

    def list_jobs(self, name: str) -> Command:
        # `--all` takes in hidden partitions.
        argv = ["squeue", "--noheader", "--all", "--me", f"--name={name}", "--states=all", f"--format={_FORMAT}"]
        return Command(argv, env={"SLURM_TIME_FORMAT": "%s"})

    def read_jobs(self, listed: Result) -> list[Job]:
        if listed.status:
            raise Unreachable(f"squeue failed: {listed.words}")
        jobs = []
        for line in filter(None, map(str.strip, listed.out.split(_END))):
            if not (fields := _LINE.fullmatch(line)):
                raise not_understood("squeue", line)
            job_id, state, start, end, reason, record = fields.groups()
            if state == "RUNNING":
                jobs.append(Job(job_id, record, running=True, ends_at=_epoch(end)))
            elif state == "SUSPENDED":
                jobs.append(Job(job_id, record, running=False, suspended=True))
            elif not _ENDED.fullmatch(state):  # so a state that is new to us keeps its job
                reason = reason.removeprefix("None") if state == "PENDING" else state
                reading = outlook.read(reason, outlook.SLURM)
                jobs.append(reading.job(job_id, record, reason, _epoch(start)))
        return jobs

    def count_free_nodes(self, queue: str | None) -> Command:
        partition = [f"--partition={queue}"] if queue else []
        return Command(["sh", "-c", _FREE, "sh", *partition], timeout=15)

    def count_unasked_gpus(self, options: JobOptions) -> Command:
        sharing = "." if "--exclusive" in extra_arguments(options) else "EXCLUSIVE"
        return Command(["sh", "-c", _WHOLE_NODES, "sh", f"^{options.queue}[*]?$" if options.queue else "[*]$", sharing])

    def cancel(self, job_id: str) -> Command:
        return Command(["scancel", job_id])

    def explain(self, job_id: str) -> Command:
        return Command(["sh", "-c", _EXPLAIN, "sh", job_id])


def _epoch(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d{1,11}", text, re.ASCII) else None
