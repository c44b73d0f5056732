"""The files of one job. The script holds no secret, since a workload manager keeps a copy and shows it."""

import math
import shlex
import sys

import msgspec

from hotpool_core.file_tasks import TICKET, Ticket
from hotpool_core.replicas import JoinFile
from hotpool_core.settings import Cluster, JobOptions
from hotpool_endpoints.node.allocation import LOG, SETUP
from hotpool_endpoints.shell import exports

SCRIPT, ERRAND_SCRIPT = "job.sh", "errand.sh"


def job_files(join: JoinFile, options: JobOptions, cluster: Cluster, prologue: str = "") -> dict[str, str]:
    """`prologue` is the workload manager's: it enters the job's folder, and says how to reach the other nodes."""
    ends_at = f"export HOTPOOL_ENDS_AT=$(( $(date +%s) + {int(options.walltime)} ))" if options.walltime else ""
    script = f"""#!/bin/bash -l
{prologue}
exec >>{LOG} 2>&1
export HOTPOOL_JOB_FOLDER=$PWD HOTPOOL_GPUS_WANTED={math.ceil(options.gpus)}
{ends_at}
. ./{SETUP}
exec {shlex.join(hotpool_program(cluster))} node --join-file "$HOTPOOL_JOB_FOLDER/join.json"
"""
    return {
        SCRIPT: script,
        SETUP: environment_lines(options.setup),
        "env.sh": exports(cluster.env),
        "join.json": msgspec.json.encode(join).decode(),
    }


def errand_files(ticket: Ticket, cluster: Cluster) -> dict[str, str]:
    """Of a file task, which runs where commands do."""
    script = f"""folder=$PWD
. ./{SETUP}
exec {shlex.join(hotpool_program(cluster))} site errand "$folder"
"""
    return {
        ERRAND_SCRIPT: script,
        SETUP: environment_lines(cluster.setup),
        "env.sh": exports(cluster.env),
        TICKET: msgspec.json.encode(ticket).decode(),
    }


def environment_lines(setup: str) -> str:
    """Shell lines that, in a job's folder, make the job's environment. `site install`'s programs come last."""
    return f"""export PATH="$PATH:${{PWD%/jobs/*}}/bin" HF_HUB_OFFLINE=1
. ./env.sh
{setup}
"""


def hotpool_program(cluster: Cluster) -> list[str]:
    """Where the commands run on this host, the nodes are taken to see this host's files."""
    return ["hotpool"] if cluster.globus_compute else [sys.executable, "-P", "-m", "hotpool"]
