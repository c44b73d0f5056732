"""Which changes of the settings a running gateway can take."""

from collections.abc import Collection

from hotpool_core.errors import SettingsError
from hotpool_core.settings.schema import Settings

_NEED_A_RESTART = ("public_url", "data_dir", "database", "redis", "secret_key", "tls", "usage")
_FIND_THE_JOBS = ("scheduler", "globus_compute", "transport", "folder")


def require_reloadable(before: Settings, after: Settings, clusters_in_use: Collection[str]) -> None:
    changed = [name for name in _NEED_A_RESTART if getattr(before, name) != getattr(after, name)]
    if before.compute_client != after.compute_client and any(c.globus_compute for c in before.clusters.values()):
        changed.append("globus_compute")
    if changed:
        raise SettingsError(f"A change of {', '.join(f'`{name}`' for name in changed)} needs a restart.")
    for name in before.clusters.keys() & clusters_in_use:
        old, new = before.clusters[name], after.clusters.get(name)
        if any(getattr(old, key) != getattr(new, key) for key in _FIND_THE_JOBS) if new else old.transport == "relay":
            raise SettingsError(f"The jobs on {name} would be lost by this change. Drain that cluster first.")
