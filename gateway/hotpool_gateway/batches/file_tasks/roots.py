"""Which folder on a cluster is a person's own."""

from pathlib import PurePosixPath
from urllib.parse import quote

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_core.settings.clusters import Data
from hotpool_core.settings.values import nearest
from hotpool_gateway.identity.caller import Caller, may_use


def sure_name(caller: Caller) -> str:
    """Unlike its `name`, a person cannot choose it."""
    return caller.usernames[0] if caller.person.startswith("oidc:") else caller.name


def folder_name(person: str, name: str) -> str:
    """No two people get the same. Only Globus's names keep their `@`, and no name keeps its `=`."""
    kind = person.partition(":")[0]
    if kind in ("oidc", "project"):
        whose, _, own = name.partition(":" if kind == "oidc" else "/")
        plain = f"{quote(own, safe='@+')}={whose}{'=project' * (kind == 'project')}"
    else:
        plain = quote(name.lower(), safe="@+") if kind == "globus" else quote(name, safe="+")
    return f"%2E{plain[1:]}" if plain.startswith(".") else plain


def open_to(caller: Caller, settings: Settings) -> dict[str, Data]:
    """By cluster. A key that is only for some models reaches none."""
    usable = {} if caller.confined_key else settings.clusters
    return {name: cluster.data for name, cluster in usable.items() if cluster.data and may_use(caller, cluster.allow)}


def roots_of(caller: Caller, settings: Settings) -> dict[str, str]:
    own = folder_name(caller.person, sure_name(caller))
    return {name: str(PurePosixPath(*data.split(own))) for name, data in open_to(caller, settings).items()}


def require_open(cluster: str, caller: Caller, settings: Settings) -> Data:
    if caller.confined_key:
        raise ApiError(403, "A key that is only for some models cannot reach files on a cluster.", code="not_allowed")
    if cluster not in (usable := open_to(caller, settings)):
        others = nearest(cluster, usable) if usable else "The admins would have to set `data.root`."
        message = f"You have no folder on a cluster `{cluster}`. {others} For a file on your own machine, write ./NAME."
        raise ApiError(404, message, param="cluster", code="cluster_not_found")
    return usable[cluster]
