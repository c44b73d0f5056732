"""Runs a command on another of the job's nodes.

PBS's `pbs_tmrsh` passes on no environment, no output and no signal. So all three go through the job's folder.
"""

import secrets
import shlex
import sys
from collections.abc import Mapping, Sequence

from hotpool_core.secrets import write_private
from hotpool_endpoints.node.allocation import SETUP, Allocation
from hotpool_endpoints.node.process import LIFELINE
from hotpool_endpoints.shell import exports

# Both take the common start of the files' paths as $0.
_HERE = """trap 'rm -f "$0.wanted" "$0.sh" "$0.log"' EXIT; trap : TERM
"$@" & tail -n +1 -s 0.2 -f --pid=$! "$0.log"; wait $!"""
_THERE = """cd {folder} || exit
exec >>{name}.log 2>&1
rm -f {name}.sh
. ./{setup}
{exports}exec {command} 2>/dev/null < <(while [ -e {wanted} ]; do sleep 1; done 2>/dev/null)
"""


def on_host(allocation: Allocation, host: str, argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """A command for this node. It prints what `argv` prints there, and its own end stops that."""
    assert allocation.folder is not None
    files = allocation.folder / f"rank-{allocation.other_hosts.index(host) + 1}-{secrets.token_hex(4)}"
    script = _THERE.format(
        folder=shlex.quote(str(allocation.folder)),
        name=files.name,
        setup=SETUP,
        exports=exports({"PYTHONUNBUFFERED": "1", **env}),
        command=shlex.join([sys.executable, "-I", "-S", str(LIFELINE), *argv]),
        wanted=shlex.quote(f"{files}.wanted"),
    )
    for suffix, text in ((".sh", script), (".log", ""), (".wanted", "")):
        write_private(files.with_suffix(suffix), text.encode())
    spawn = [word.replace("{host}", host) for word in allocation.spawn]
    return ["/bin/bash", "-c", _HERE, str(files), *spawn, "/bin/bash", "-l", f"{files}.sh"]
