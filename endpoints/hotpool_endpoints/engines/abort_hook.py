"""Offers vLLM `abort_plugin.py` by an entry point, with nothing installed. One that cannot see it starts as usual."""

import dataclasses
import os
import shutil

from hotpool_endpoints.engines import abort_plugin
from hotpool_endpoints.engines.engine import Launch, Site, with_python_path

_NAME = "hotpool_aborts"


def with_abort_hook(launch: Launch, site: Site) -> Launch:
    folder = site.private / "aborts"
    (package := folder / f"{_NAME}-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[vllm.general_plugins]\n{_NAME} = {_NAME}:register\n")
    shutil.copyfile(abort_plugin.__file__, folder / f"{_NAME}.py")
    given = os.environ | launch.env
    # If that is set, only the plugins that it names are loaded.
    env = {"VLLM_PLUGINS": ",".join(filter(None, [given["VLLM_PLUGINS"], _NAME]))} if "VLLM_PLUGINS" in given else {}
    return dataclasses.replace(launch, argv=with_python_path(folder, launch.argv), env=launch.env | env)
