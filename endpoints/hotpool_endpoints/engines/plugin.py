"""Gives vLLM Hotpool's plugins, with nothing installed, and asks what they can do."""

import dataclasses
import json
import os
import re
import shutil
from pathlib import Path
from types import ModuleType

import msgspec

from hotpool_core.exchange import UpstreamFailed
from hotpool_core.replicas import Assignment
from hotpool_endpoints import vllm_hooks, vllm_plugin
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines.engine import Host, Launch, with_python_path
from hotpool_endpoints.vllm_plugin import ABILITIES, EARLY_EXIT, PACKAGE, RESIDENCY

Abilities = dict[str, str | None]  # for each, why it is off

_OWN_DRAFTS = re.compile(r"(--spec(ulative)?[-_]\S+|-sc|--scheduler[-_]cls)([=.].*)?", re.DOTALL)
_LONGER_THAN_ANY_PROMPT = 1 << 30
_TRIALS_TAKE = 150


def write_hooks(folder: Path) -> None:
    """A vLLM that has the folder on its `PYTHONPATH` finds them by an entry point."""
    name = vllm_hooks.PACKAGE
    _copy(vllm_hooks, folder)
    (about := folder / f"{name}-1.dist-info").mkdir(exist_ok=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[vllm.general_plugins]\n{name} = {name}:register\n")


def with_hooks(launch: Launch, host: Host, *, in_container: bool) -> Launch:
    """A vLLM that cannot see them starts as usual, and so does any other program."""
    write_hooks(folder := host.private / "hooks")
    given = os.environ | launch.env
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [given.get("PYTHONPATH"), str(folder)]))}
    if "VLLM_PLUGINS" in given:  # then only those that it names are loaded
        env["VLLM_PLUGINS"] = ",".join(filter(None, [given["VLLM_PLUGINS"], vllm_hooks.PACKAGE]))
    argv = with_python_path(folder, launch.argv) if in_container else launch.argv
    return dataclasses.replace(launch, argv=argv, env=launch.env | env)


def with_plugin(launch: Launch, assignment: Assignment, host: Host) -> Launch:
    folder = host.private / "plugin"
    _copy(vllm_plugin, folder)
    flags, env = ["--middleware", f"{PACKAGE}.middleware.Middleware"], dict(launch.env)
    if assignment.draft_tokens and host.nodes == 1 and not any(map(_OWN_DRAFTS.fullmatch, assignment.args)):
        # Every version has `ngram`. It makes vLLM verify drafts, and is set never to find one of its own.
        never = dict.fromkeys(("prompt_lookup_min", "prompt_lookup_max"), _LONGER_THAN_ANY_PROMPT)
        config = {"method": "ngram", "num_speculative_tokens": assignment.draft_tokens, **never}
        flags += ["--speculative-config", json.dumps(config), "--no-async-scheduling"]
        flags += ["--scheduler-cls", f"{PACKAGE}.hooks.DraftingScheduler"]
        env["VLLM_USE_V2_MODEL_RUNNER"] = "0"
        # `ngram` sets Numba's threads at each step, which under OpenMP would set PyTorch's too.
        env.setdefault("NUMBA_THREADING_LAYER", "workqueue")
    inherited = (os.environ | launch.env).get("PYTHONPATH")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), inherited]))
    return dataclasses.replace(launch, argv=[*launch.argv, *flags], env=env)


async def abilities_of(client: EngineClient) -> Abilities:
    try:
        return msgspec.json.decode((await client.get(ABILITIES, patience=_TRIALS_TAKE))[1], type=Abilities)
    except (UpstreamFailed, msgspec.DecodeError):
        return all_off("the engine does not answer for the plugin")


def all_off(reason: str) -> Abilities:
    return dict.fromkeys((RESIDENCY, EARLY_EXIT), reason)


async def weights_of(client: EngineClient, patience: float = _TRIALS_TAKE) -> str | None:
    """Of a vLLM. Empty if it cannot continue answers, and None if it has not said in time."""
    try:
        status, text = await client.get(vllm_hooks.WEIGHTS, patience=patience)
    except UpstreamFailed:
        return None
    return text.decode() if status == 200 and re.fullmatch(rb"[0-9a-f]{16}", text) else ""


def _copy(package: ModuleType, folder: Path) -> None:
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package.__path__[0], folder / package.PACKAGE, ignore=caches, dirs_exist_ok=True)
