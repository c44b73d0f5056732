"""Which of the two packages is installed: `hotpool`, or `hotpool-client`, whose files are a part of the other's."""

from importlib.util import find_spec

from hotpool import __version__
from hotpool_core.errors import HotpoolError

HAS_SERVER = find_spec("hotpool_gateway") is not None

_INSTALL = "then `pip install .` at the top of a copy of Hotpool's repository."


def require_server(command: str) -> None:
    from importlib.metadata import distributions, version

    if not HAS_SERVER:
        raise HotpoolError(
            f"`{command}` needs the package `hotpool`, and this is `hotpool-client`. "
            f"Run `pip uninstall hotpool-client`, {_INSTALL}"
        )
    if any(distributions(name="hotpool-client")) and version("hotpool") != __version__:
        raise HotpoolError(
            f"`hotpool-client` {__version__} has replaced some files of `hotpool` {version('hotpool')}. "
            f"Run `pip uninstall hotpool hotpool-client`, {_INSTALL}"
        )
