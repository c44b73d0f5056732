"""Builds what a cluster needs under one folder, without root.

Each environment is named by its version, and links point at the current ones, so an upgrade disturbs no running job.
"""

import json
import os
import shutil
from importlib.metadata import distribution
from pathlib import Path

from hotpool_core.errors import HotpoolError
from hotpool_core.secrets import digest, write_private
from hotpool_endpoints.engines.install import Progress, VenvSpec

ENDPOINT = VenvSpec(
    "endpoint-4.19.0",
    "globus-compute-endpoint",
    "globus-compute-endpoint 4.19.0",
    lambda venv: venv.pip_install("globus-compute-endpoint==4.19.0"),
)
_TEMPLATES = Path(__file__).parent


def node_venv(wheels: Path | None) -> VenvSpec:
    """This very Hotpool: its wheel in the folder, or else whatever it was installed from."""
    installed = distribution("hotpool")
    if wheels:
        if not (wheel := next(wheels.glob(f"hotpool-{installed.version}-*.whl"), None)):
            raise HotpoolError(f"{wheels} has no wheel of Hotpool {installed.version}. See `pip wheel` in the manual.")
        source = str(wheel)
    else:
        source = _origin(json.loads(installed.read_text("direct_url.json") or "{}"))
    # Two commits may share a version number.
    code = "".join(path.read_text("utf-8") for path in sorted(_TEMPLATES.parent.rglob("*.py")))
    name = f"node-{installed.version}-{digest(code)[:8]}"
    return VenvSpec(name, "hotpool", f"Hotpool {installed.version}", lambda venv: venv.pip_install(source))


def _origin(record: dict[str, dict[str, str]]) -> str:
    if "url" not in record:
        raise HotpoolError("Cannot tell where this Hotpool was installed from. Give --wheels.")
    if checkout := record.get("vcs_info"):
        return f"{checkout['vcs']}+{record['url']}@{checkout['commit_id']}"
    return str(record["url"])


def install(spec: VenvSpec, role: str, site: Path, wheels: Path | None, progress: Progress) -> None:
    """Afterwards `envs/<role>` and `bin/<program>` lead to this spec's environment."""
    placed = spec.within(site / "envs")
    links = {site / "envs" / role: placed.folder, site / "bin" / spec.program: placed.executable}
    # An unfinished environment is emptied, so this mark has to lie beside it.
    begun = placed.folder.with_name(f".{placed.name}.begun")
    foreign = [link for link in links if os.path.lexists(link) and not _is_our_link(link, site / "envs")]
    if placed.folder.exists() and not (placed.installed or begun.exists()):
        foreign.append(placed.folder)
    if foreign:
        raise HotpoolError(f"{foreign[0]} is in the way, and may not be Hotpool's. Move it, or give another --folder.")
    begun.parent.mkdir(parents=True, exist_ok=True)
    begun.touch()
    placed.install(progress, wheels)
    begun.unlink(missing_ok=True)
    for link, target in links.items():
        _link(link, target)


def configure_endpoint(site: Path) -> Path:
    """Write the endpoint's files, keeping any that exist. Returns the script that keeps it running."""
    compute = site / "compute"
    if not (compute / "credentials").exists():
        write_private(compute / "credentials", b"GLOBUS_COMPUTE_CLIENT_ID=\nGLOBUS_COMPUTE_CLIENT_SECRET=\n")
    (compute / "hotpool").mkdir(mode=0o700, exist_ok=True)
    for name in ("config.yaml", "user_config_template.yaml.j2"):
        if not (compute / "hotpool" / name).exists():
            shutil.copyfile(_TEMPLATES / name, compute / "hotpool" / name)
    if not (script := compute / "keep-endpoint").exists():
        shutil.copyfile(_TEMPLATES / "keep-endpoint", script).chmod(0o700)
    return script


def _is_our_link(link: Path, envs: Path) -> bool:
    """It leads to an environment that Hotpool finished, or to one that has been deleted."""
    if not link.is_symlink():
        return False
    target = link.readlink()
    environment = target.parent.parent if target.parent.name == "bin" else target
    finished = (environment / ".complete").exists()
    return environment.parent.resolve() == envs.resolve() and (finished or not environment.exists())


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(exist_ok=True)
    fresh = link.with_name(f".{link.name}.new")
    fresh.unlink(missing_ok=True)
    fresh.symlink_to(target)
    fresh.replace(link)
