"""Commands that find and fetch a model's weights on a cluster, in the environment that its jobs will have."""

import secrets
import shlex

from hotpool_core.environment import needed_for
from hotpool_core.settings import Settings
from hotpool_endpoints.job_script import environment_lines, hotpool_program
from hotpool_endpoints.shell import exports
from hotpool_scheduler.launchers.commands import Command

# $1 is the model's path, and $2 its revision.
_FIND = """
[ -d "$1" ] && { echo "$1"; exit; }
repo=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}/models--${1//\\//--}
repo=${repo/#\\~/$HOME}
snapshot=$repo/snapshots/$(cat "$repo/refs/$2" 2>/dev/null || echo "$2")
compgen -G "$repo/blobs/*.incomplete" >/dev/null && { echo "A download was interrupted." >&2; exit 1; }
ls "$snapshot" | grep -qE '[.](safetensors|bin|pt|gguf)$' && echo "$snapshot"
"""


def scratch_name() -> str:
    """For a job folder that belongs to no job record."""
    return f"check-{secrets.token_hex(6)}"


def find_command(settings: Settings, model: str, cluster: str) -> Command:
    """It prints where the weights are, or fails."""
    return _in_job_environment(settings, model, cluster, _FIND, timeout=45)


def pull_command(settings: Settings, model: str, cluster: str, *, timeout: float) -> Command:
    program = shlex.join(hotpool_program(settings.clusters[cluster]))
    lines = f'[ -d "$1" ] || HF_HUB_OFFLINE=0 exec {program} site pull --revision "$2" -- "$1"'
    return _in_job_environment(settings, model, cluster, lines, timeout=timeout)


def _in_job_environment(settings: Settings, model: str, cluster: str, lines: str, *, timeout: float) -> Command:
    wanted = settings.assignment("", model, cluster)
    # The model's other variables may hold secrets, which travel only over the link.
    cache = exports(needed_for(("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"), wanted.environment))
    arguments = shlex.join([wanted.path, wanted.revision or "main"])
    script = f"{environment_lines(settings.job(model, cluster).setup)}\n{cache}set -- {arguments}\n{lines}\n"
    files = {"weights.sh": script, "env.sh": exports(settings.clusters[cluster].env)}
    return Command(["bash", "-l", "weights.sh"], timeout=timeout, claim=scratch_name(), files=files)
