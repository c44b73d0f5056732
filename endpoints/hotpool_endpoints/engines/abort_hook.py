"""Offers vLLM `abort_plugin.py` by an entry point, with nothing installed. One that cannot see it starts as usual."""

import dataclasses
import os
import shutil

from hotpool_endpoints.engines import abort_plugin
from hotpool_endpoints.engines.engine import Launch, Site, with_python_path

_NAME = "hotpool_aborts"


def with_abort_hook(launch: Launch, site: Site, *, in_container: bool) -> Launch:
    folder = site.private / "aborts"
    (package := folder / f"{_NAME}-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[vllm.general_plugins]\n{_NAME} = {_NAME}:register\n")
    shutil.copyfile(abort_plugin.__file__, folder / f"{_NAME}.py")
    given = os.environ | launch.env
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [given.get("PYTHONPATH"), str(folder)]))}
    if "VLLM_PLUGINS" in given:  # then only those that it names are loaded
        env["VLLM_PLUGINS"] = ",".join(filter(None, [given["VLLM_PLUGINS"], _NAME]))
    argv = with_python_path(folder, launch.argv) if in_container else launch.argv
    return dataclasses.replace(launch, argv=argv, env=launch.env | env)
