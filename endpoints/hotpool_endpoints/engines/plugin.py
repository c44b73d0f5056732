"""Gives vLLM Hotpool's plugins, with nothing installed, and asks what they can do."""

import dataclasses
import json
import os
import re
import shutil
from pathlib import Path

import msgspec

from hotpool_core.exchange import UpstreamFailed
from hotpool_core.replicas import Assignment
from hotpool_endpoints import vllm_plugin
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines import abort_plugin
from hotpool_endpoints.engines.engine import Host, Launch, with_python_path
from hotpool_endpoints.vllm_plugin import ABILITIES, EARLY_EXIT, PACKAGE, RESIDENCY

Abilities = dict[str, str | None]  # for each, why it is off

_ABORTS = "hotpool_aborts"
_OWN_DRAFTS = re.compile(r"(--spec(ulative)?[-_]\S+|-sc|--scheduler[-_]cls)([=.].*)?", re.DOTALL)
_LONGER_THAN_ANY_PROMPT = 1 << 30
_TRIALS_TAKE = 150


def with_abort_hook(launch: Launch, host: Host, *, in_container: bool) -> Launch:
    """Offers `abort_plugin.py` by an entry point. A vLLM that cannot see it starts as usual."""
    folder = host.private / "aborts"
    (package := folder / f"{_ABORTS}-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_ABORTS}\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[vllm.general_plugins]\n{_ABORTS} = {_ABORTS}:register\n")
    shutil.copyfile(abort_plugin.__file__, folder / f"{_ABORTS}.py")
    given = os.environ | launch.env
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [given.get("PYTHONPATH"), str(folder)]))}
    if "VLLM_PLUGINS" in given:  # then only those that it names are loaded
        env["VLLM_PLUGINS"] = ",".join(filter(None, [given["VLLM_PLUGINS"], _ABORTS]))
    argv = with_python_path(folder, launch.argv) if in_container else launch.argv
    return dataclasses.replace(launch, argv=argv, env=launch.env | env)


def with_plugin(launch: Launch, assignment: Assignment, host: Host) -> Launch:
    folder = host.private / "plugin"
    shutil.copytree(Path(vllm_plugin.__file__).parent, folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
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
