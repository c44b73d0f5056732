"""Reads PBS's offer. It has no list of accounts, and which nodes a queue may use is each site's own convention."""

import re
from collections.abc import Sequence

from hotpool_core.settings.values import parse_duration
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.launchers.commands import Command, Result
from hotpool_scheduler.survey.offer import Offer, Queue

# For each kind of node: how many there are, their GPUs, their CPUs, and whether a job gets one to itself.
_NODES = """pbsnodes -a | awk -v RS= '
function amount(name) { return match($0, "available[.]" name " = [0-9]+") ? substr($0, RSTART + 18, RLENGTH - 18) : 0 }
{ kinds[amount("ngpus") " " amount("ncpus") " " ($0 ~ /sharing = (force|default)_excl/)]++ }
END { for (kind in kinds) print kinds[kind], kind }'"""


def commands() -> list[Command]:
    return [Command(["qstat", "-Q", "-f"]), Command(["qstat", "-B", "-f"]), Command(["sh", "-c", _NODES])]


def read(results: Sequence[Result]) -> Offer:
    listed, server, nodes = results
    if listed.status:
        raise Unreachable(f"qstat failed: {listed.words}")
    kinds = [tuple(map(int, each)) for each in re.findall(r"^(\d+) (\d+) (\d+) (\d)$", nodes.out, re.MULTILINE)]
    _, gpus, cpus, exclusive = max(kinds, key=lambda kind: (bool(kind[1]), kind[0]), default=(0, 0, 0, 0))
    of_all, queues = _attributes(server.out), []
    for name, text in re.findall(r"^Queue: (\S+)\n((?:[ \t].*\n?)*)", listed.out, re.MULTILINE):
        fields = of_all | _attributes(text)
        walltime = fields.get("resources_max.walltime", "")
        running = re.findall(r"PBS_GENERIC=(\d+)", fields.get("max_run", ""))
        queue = Queue(
            name,
            default=name == of_all.get("default_queue"),
            walltime=parse_duration(walltime) if re.fullmatch(r"\d+:[0-5]\d:[0-5]\d", walltime) else None,
            gpus=min(gpus, int(fields.get("resources_max.ngpus", gpus))),
            cpus=cpus,
            whole_nodes=bool(exclusive) or "excl" in fields.get("resources_default.place", ""),
            preemptible="preempt" in name,
            max_nodes=int(fields["resources_max.nodect"]) if "resources_max.nodect" in fields else None,
            max_running=min(map(int, running), default=None),
        )
        if fields.get("enabled") == "True" and fields.get("from_route_only") != "True":
            queues.append(queue)
    return Offer(queues)


def _attributes(text: str) -> dict[str, str]:
    return dict(re.findall(r"^\s+([\w.]+) = (.*)$", text, re.MULTILINE))
