"""Commands that find and fetch a model's weights on a cluster, in the environment that its jobs will have."""

import re
import secrets
import shlex
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from hotpool_core.environment import needed_for
from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Cluster, Settings
from hotpool_endpoints.job_script import environment_lines, hotpool_program
from hotpool_endpoints.shell import exports
from hotpool_scheduler.launchers.commands import Command, Result

# $1 is the model's path, and $2 its revision. A download may leave a part of a file behind even once it has finished.
_FIND = """
fail() { echo "$1" >&2; exit 1; }
folder=$1
case $1 in
/* | [.~]*) [ -d "$1" ] || [ -f "$1" ] || fail "There is no such folder: $1. Check the model's \\`path\\`." ;;
*)
    repo=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}/models--${1//\\//--}
    repo=${repo/#\\~/$HOME}
    commit=$(cat "$repo/refs/$2" 2>/dev/null || echo "$2")
    folder=$repo/snapshots/$commit
    pull='Run `hotpool site pull`.'
    [ ! -e "$repo/.hotpool-has-$commit" ] && ls "$repo/blobs" 2>/dev/null | grep -q '[.]incomplete$' &&
        fail "A download was interrupted. $pull"
    ls "$folder" 2>/dev/null | grep -qE '[.](safetensors|bin|pt|gguf)$' ||
        fail "They are not there, and jobs run offline. $pull"
esac
printf '\\nHOTPOOL FOLDER %s\\nHOTPOOL FILES\\n' "$folder"
cd "$folder" 2>/dev/null || exit 0
stat -L -c '%s %n' -- *.safetensors *.bin 2>/dev/null
echo HOTPOOL CONFIG; head -c 200000 config.json 2>/dev/null; true
"""
_FOUND = re.compile(r"HOTPOOL FOLDER (.*)\nHOTPOOL FILES\n(?:(.*)HOTPOOL CONFIG\n(.*))?", re.DOTALL)


class Weights(NamedTuple):
    folder: str
    size: int
    config: dict[str, Any]  # empty if it has no `config.json`


def scratch_name() -> str:
    """For a job folder that belongs to no job record."""
    return f"check-{secrets.token_hex(6)}"


def find_command(settings: Settings, model: str, cluster: str, index: int = 0) -> Command:
    return _in_job_environment(settings, model, cluster, index, _FIND, timeout=45)


def read_found(found: Result) -> Weights:
    if found.status or not (parts := _FOUND.search(found.out)):
        raise HotpoolError(found.words.splitlines()[-1])
    sizes = {name: int(size) for size, name in re.findall(r"^(\d+) (.+)$", parts[2] or "", re.MULTILINE)}
    # A folder may hold the same weights in several formats, of which vLLM loads one.
    formats = [(not name.endswith(".safetensors"), name.startswith("consolidated")) for name in sizes]
    loaded = min(formats, default=None)
    size = sum(size for size, kind in zip(sizes.values(), formats, strict=True) if kind == loaded)
    with suppress(msgspec.DecodeError):
        return Weights(parts[1], size, msgspec.json.decode(parts[3] or "", type=dict[str, Any]))
    return Weights(parts[1], size, {})


def pull_command(settings: Settings, model: str, cluster: str, index: int = 0, *, timeout: float) -> Command:
    program = shlex.join(hotpool_program(settings.clusters[cluster]))
    lines = f"""case $1 in /* | [.~]*) {_FIND}exit ;; esac
HF_HUB_OFFLINE=0 exec {program} site pull --revision "$2" -- "$1\""""
    return _in_job_environment(settings, model, cluster, index, lines, timeout=timeout)


def _in_job_environment(
    settings: Settings, model: str, cluster: str, index: int, lines: str, *, timeout: float
) -> Command:
    wanted = settings.assignment("", model, cluster, index=index)
    # The model's other variables may hold secrets, which travel only over the link.
    cache = exports(needed_for(("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"), wanted.environment))
    arguments = shlex.join([wanted.path, wanted.revision or "main"])
    setup = environment_lines(settings.job(model, cluster, index=index).setup)
    return on_a_login_node(settings.clusters[cluster], f"{setup}{cache}set -- {arguments}\n{lines}\n", timeout)


def on_a_login_node(cluster: Cluster, script: str, timeout: float) -> Command:
    """In a login shell, and in a folder like a job's."""
    files = {"weights.sh": script, "env.sh": exports(cluster.env)}
    return Command(["bash", "-l", "weights.sh"], timeout=timeout, claim=scratch_name(), files=files)
