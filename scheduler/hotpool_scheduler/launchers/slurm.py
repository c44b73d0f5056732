"""Slurm. It needs neither `sacct` nor JSON output."""

import re

from hotpool_core.settings import JobOptions
from hotpool_endpoints.job_script import SCRIPT
from hotpool_endpoints.node.allocation import LOG
from hotpool_scheduler.launcher import Job, Unreachable
from hotpool_scheduler.launchers.commands import Command, Result
from hotpool_scheduler.launchers.workload_manager import clock, extra_arguments, not_understood

# A job's folder is named after its record. Its comment says so too, but sites' plugins rewrite comments.
_FORMAT = "%i|%T|%S|%e|%r|%Z"
_LINE = re.compile(r"(\d[^|\s]*)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|([^|]*)\|.*/([^/]+)", re.ASCII)
_ENDED = re.compile(r"BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
_NEVER_STARTS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|Invalid(Account|QOS)|(Account|QOS)NotAllowed|BadConstraints"
    r"|(QOS|Assoc)Max\w*Per(Job|Node)\w*|QOSMin\w*|launch.failed.*"
)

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
            "time": options.walltime and clock(options.walltime),
            "nodes": options.nodes,
            "ntasks-per-node": 1,
            "cpus-per-task": options.cpus,
            "gres": options.gpus and f"gpu:{options.gpus}",
        }
        # The last of two options wins: directives may replace the resources, but not what identifies the job.
        return [
            "sbatch",
            *(f"--{option}={value}" for option, value in values.items() if value),
            *extra_arguments(options),
            *(f"--job-name={name}", f"--comment={record}", f"--output={LOG}", "--open-mode=append", "--no-requeue"),
            "--test-only" if trial else "--parsable",
            SCRIPT,
        ]

    def job_id(self, submitted: str) -> str | None:
        # A site's submit filter may print lines of its own.
        found = re.findall(r"^(\d+)(?:;\S+)?$", submitted, re.MULTILINE)
        return found[-1] if found else None

    def list_jobs(self, name: str) -> Command:
        # `--all` takes in hidden partitions.
        argv = ["squeue", "--noheader", "--all", "--me", f"--name={name}", "--states=all", f"--format={_FORMAT}"]
        return Command(argv, env={"SLURM_TIME_FORMAT": "%s"})

    def read_jobs(self, listed: Result) -> list[Job]:
        if listed.status:
            raise Unreachable(f"squeue failed: {listed.words}")
        jobs = []
        for line in filter(None, map(str.strip, listed.out.splitlines())):
            if not (fields := _LINE.fullmatch(line)):
                raise not_understood("squeue", line)
            job_id, state, start, end, reason, record = fields.groups()
            if state == "RUNNING":
                jobs.append(Job(job_id, record, running=True, ends_at=_epoch(end)))
            elif not _ENDED.fullmatch(state):  # so a state that is new to us keeps its job
                reason = reason.removeprefix("None") if state == "PENDING" else state
                doomed = bool(_NEVER_STARTS.fullmatch(reason))
                jobs.append(Job(job_id, record, False, reason, expected_start=_epoch(start), doomed=doomed))
        return jobs

    def count_free_nodes(self, queue: str | None) -> Command:
        partition = [f"--partition={queue}"] if queue else []
        return Command(["sinfo", "--noheader", "--states=idle", "--responding", "--format=%D", *partition], timeout=15)

    def count_unasked_gpus(self, options: JobOptions) -> Command:
        sharing = "." if "--exclusive" in extra_arguments(options) else "EXCLUSIVE"
        return Command(["sh", "-c", _WHOLE_NODES, "sh", f"^{options.queue}[*]?$" if options.queue else "[*]$", sharing])

    def cancel(self, job_id: str) -> Command:
        return Command(["scancel", job_id])

    def explain(self, job_id: str) -> Command:
        return Command(["squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=Slurm says %T (%r)."])


def _epoch(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d{1,11}", text, re.ASCII) else None
