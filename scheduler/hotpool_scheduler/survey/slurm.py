"""Reads Slurm's offer from its controller. Without accounting there are no accounts, which is no error."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hotpool_core.settings.values import parse_duration
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.launchers.commands import Command, Result
from hotpool_scheduler.survey.offer import Account, Offer, Queue

# `assoc_mgr` has what an account has spent, too. Its own record holds the limits that its members share.
_ACCOUNTS = """sacctmgr -nP show assoc user="$(id -un)" format=account,defaultqos,qos 2>/dev/null | sed 's/^/QOS of /'
mine=$(scontrol --oneliner show assoc_mgr flags=assoc users="$(id -un)" | grep -F "UserName=$(id -un)(") || exit 0
echo "$mine"
accounts=$(echo "$mine" | sed 's/.* Account=\\([^ ]*\\).*/\\1/' | paste -sd,)
scontrol --oneliner show assoc_mgr flags=assoc accounts="$accounts" | grep -F 'UserName= '
scontrol --oneliner show assoc_mgr flags=qos | cut -c -4000
sacctmgr -nP show qos format=name,maxjobspu | sed 's/^/QOS=/; s/|/ MaxJobsPU=/'"""


def commands() -> list[Command]:
    return [
        Command(["scontrol", "--oneliner", "show", "partition"]),
        Command(["sinfo", "--noheader", "--exact", "--format=%R|%G|%c|%m|%D"]),
        Command(["sh", "-c", "scontrol show config | grep '^SelectType'"]),
        Command(["sh", "-c", _ACCOUNTS]),
    ]


def read(results: Sequence[Result]) -> Offer:
    partitions, nodes, selection, accounting = results
    if partitions.status:
        raise Unreachable(f"scontrol failed: {partitions.words}")
    queues = [
        _queue(each, nodes.out, selection.out)
        for each in _records(partitions.out, "PartitionName=")
        if each["State"] == "UP"
    ]
    levels = defaultdict(list)
    for each in _records(accounting.out, "QOS="):
        levels[each["QOS"].partition("(")[0]].append(each)
    qos = {name: _limits(name, records) for name, records in levels.items()}
    return Offer(queues, list(_accounts(accounting.out)), qos)


def _records(text: str, start: str) -> Iterator[dict[str, str]]:
    for line in text.splitlines():
        if line.startswith(start):
            yield dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line)))


def _queue(fields: dict[str, str], nodes: str, selection: str) -> Queue:
    name = fields["PartitionName"]
    kinds = [line.split("|")[1:] for line in nodes.splitlines() if line.startswith(f"{name}|")]
    gpus = [re.findall(r"gpu(?::([^:,(]+))?:(\d+)", gres) for gres, *_ in kinds]
    # It is described by its commonest kind of node, of those with GPUs if it has any.
    usual = max(range(len(kinds)), key=lambda kind: (bool(gpus[kind]), int(kinds[kind][3])), default=None)
    _, cpus, megabytes, _ = ["", "0", "0", ""] if usual is None else kinds[usual]
    return Queue(
        name,
        default=fields.get("Default") == "YES",
        walltime=_seconds(fields.get("MaxTime", "")),
        gpus=0 if usual is None else sum(int(count) for _, count in gpus[usual]),
        gpu_types=sorted({kind for each in gpus for kind, _ in each if kind}),
        cpus=_number(cpus) or 0,
        memory=(_number(megabytes) or 0) << 20 if "MEMORY" in selection.upper() else 0,
        whole_nodes=fields.get("OverSubscribe") == "EXCLUSIVE" or "select/linear" in selection,
        preemptible=fields.get("GraceTime", "0") != "0" or bool(re.search("preempt|scavenge", name)),
        max_nodes=_number(fields.get("MaxNodes", "")),
    )


def _accounts(text: str) -> Iterator[Account]:
    associations = list(_records(text, "ClusterName="))
    levels = {name: (first, others) for name, first, others in re.findall(r"^QOS of (.*)\|(.*)\|(.*)$", text, re.M)}
    for name in dict.fromkeys(each["Account"] for each in associations if each["UserName"]):
        own = [each for each in associations if each["Account"] == name]
        first, others = levels.get(name, ("", ""))
        qos = sorted(filter(None, others.split(",")), key=lambda level: level != (first or "normal"))
        yield replace(_limits(name, own), default=any(each.get("DefAssoc") == "Yes" for each in own), qos=qos)


def _limits(name: str, records: Sequence[dict[str, str]]) -> Account:
    def least(*keys: str) -> int | None:
        return min(filter(None, (_number(each.get(key, "")) for each in records for key in keys)), default=None)

    left: dict[str, int] = {}
    for each in records:
        for kind, most, spent in re.findall(r"([\w/:]+)=(\d+)\((\d+)\)", each.get("GrpTRESMins", "")):
            left[kind] = min(left.get(kind, int(most)), int(most) - int(spent))
    minutes = least("MaxWallPJ")
    return Account(
        name, walltime=minutes and 60 * minutes, max_running=least("MaxJobs", "MaxJobsPU", "GrpJobs"), minutes_left=left
    )


def _number(text: str) -> int | None:
    """Slurm writes `5(2)` for a limit and its use, and `64+` where nodes differ."""
    return int(found[0]) if (found := re.match(r"\d+", text)) else None


def _seconds(text: str) -> float | None:
    return float(parse_duration(text)) if re.fullmatch(r"(\d+-)?\d+:\d\d:\d\d", text) else None
