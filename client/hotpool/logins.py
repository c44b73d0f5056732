"""The user's saved logins, one for each service, in a file that only they can read."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import platformdirs

from hotpool_core.addresses import is_http_url
from hotpool_core.errors import HotpoolError
from hotpool_core.secrets import write_private

if TYPE_CHECKING:  # it is slow to import, and most commands need no word from Globus
    import globus_sdk

_REFRESH_AHEAD = 3600  # so that a printed token is good for a while, and a short Globus outage goes unnoticed


class Login(msgspec.Struct):
    """One without a `client_id` is the service's own, which needs no refreshing."""

    client_id: str
    access_token: str
    refresh_token: str
    refresh_at: float
    expires_at: float

    @classmethod
    def of(cls, client_id: str, tokens: dict[str, Any], earlier_refresh_token: str = "") -> "Login":
        now, life = time.time(), tokens["expires_in"]
        refresh_token = tokens.get("refresh_token") or earlier_refresh_token
        return cls(
            client_id, tokens["access_token"], refresh_token, now + life - min(_REFRESH_AHEAD, life / 2), now + life
        )


class _File(msgspec.Struct):
    version: int = 1
    logins: dict[str, Login] = {}  # by URL; the latest is last


def service_url(url: str) -> str:
    url = url.strip().rstrip("/").removesuffix("/v1")
    url = url if "://" in url else f"https://{url}"
    if not is_http_url(url):
        raise HotpoolError(f"`{url}` is not a URL like https://inference.example.org.")
    return url


def native_client(client_id: str) -> "globus_sdk.NativeAppAuthClient":
    import globus_sdk
    from globus_sdk.transport import RequestsTransport, RetryConfig

    transport, retries = RequestsTransport(http_timeout=20), RetryConfig(max_retries=2, max_sleep=1)
    return globus_sdk.NativeAppAuthClient(client_id, app_name="Hotpool", transport=transport, retry_config=retries)


class Logins:
    def __init__(self) -> None:
        self._path = Path(os.environ.get("HOTPOOL_CONFIG") or platformdirs.user_config_dir("hotpool")) / "logins.json"

    def choose(self, url: str | None) -> str:
        if chosen := url or os.environ.get("HOTPOOL_URL") or next(reversed(self._read().logins), None):
            return service_url(chosen)
        raise HotpoolError("Run `hotpool login URL`, or set HOTPOOL_URL and HOTPOOL_API_KEY.")

    def has(self, url: str) -> bool:
        return url in self._read().logins

    def save(self, url: str, login: Login) -> None:
        with self._editing() as logins:
            logins.pop(url, None)
            logins[url] = login

    def remove(self, url: str) -> Login | None:
        with self._editing() as logins:
            return logins.pop(url, None)

    def token(self, url: str) -> str:
        if time.time() < (login := _require(self._read().logins, url)).refresh_at:
            return login.access_token
        with self._editing() as logins:
            # Another process may have refreshed it while we waited for the lock.
            if time.time() >= _require(logins, url).refresh_at:
                logins[url] = _refreshed(logins[url], url)
            return logins[url].access_token

    def _read(self) -> _File:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_File)
        except FileNotFoundError:
            return _File()
        except (OSError, msgspec.DecodeError) as error:
            raise HotpoolError(f"Cannot read {self._path} ({error}). Delete it, and log in again.") from None

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Login]]:
        from filelock import FileLock

        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._path.with_suffix(".lock")):
                file = self._read()
                yield file.logins
                write_private(self._path, msgspec.json.encode(file))
        except OSError as error:
            raise HotpoolError(
                f"Cannot write {self._path}: {error.strerror}. HOTPOOL_CONFIG sets its folder."
            ) from None


def _require(logins: dict[str, Login], url: str) -> Login:
    if url not in logins:
        raise HotpoolError(f"You are not logged in. Run `hotpool login {url}`.")
    return logins[url]


def _refreshed(login: Login, url: str) -> Login:
    if not login.client_id:
        raise HotpoolError(f"Your login has ended. Run `hotpool login {url}`.")
    import globus_sdk

    try:
        tokens = native_client(login.client_id).oauth2_refresh_token(login.refresh_token).data
        return Login.of(login.client_id, tokens, login.refresh_token)
    except globus_sdk.GlobusError as error:
        if isinstance(error, globus_sdk.GlobusAPIError) and error.http_status in (400, 401):
            raise HotpoolError(f"Your login has ended. Run `hotpool login {url}`.") from None
        if time.time() >= login.expires_at:
            raise HotpoolError("Your token has expired, and Globus does not answer. Try again later.") from None
        return msgspec.structs.replace(login, refresh_at=min(time.time() + 60, login.expires_at))
