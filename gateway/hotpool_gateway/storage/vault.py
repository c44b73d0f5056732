"""The deployment's secret key, and what is made with it."""

import base64
import hmac
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from filelock import FileLock

from hotpool_core.secrets import new_secret, write_private
from hotpool_core.settings import Settings
from hotpool_gateway.storage.data_dir import SECRET_KEY


class Vault:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._fernet = Fernet(base64.urlsafe_b64encode(self.derive("stored secrets")))

    @classmethod
    def of(cls, settings: Settings) -> "Vault":
        key = settings.secret_key.get_secret_value() if settings.secret_key else kept_in(settings.data_dir / SECRET_KEY)
        return cls(key.encode())

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self._key, purpose.encode(), "sha256")

    @property
    def fingerprint(self) -> str:
        return self.derive("fingerprint").hex()[:16]

    def seal(self, secret: str) -> str:
        return self._fernet.encrypt(secret.encode()).decode()

    def unseal(self, sealed: str) -> str | None:
        """None if it was sealed with another key."""
        try:
            return self._fernet.decrypt(sealed).decode()
        except InvalidToken:
            return None


def kept_in(file: Path) -> str:
    """A random text, made at the first call."""
    with FileLock(file.with_name("secret.lock"), mode=0o600):  # several processes may start together
        if not file.exists():
            write_private(file, new_secret("hps").encode())
    return file.read_text().strip()
