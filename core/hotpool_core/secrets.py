"""Making, storing and hiding secrets."""

import hashlib
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from hotpool_core.replacing import replacing


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(24)}"


def digest(secret: str) -> str:
    """What is stored in a secret's place. Ours are random and long, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def write_private(path: Path, content: bytes) -> None:
    """Replace a file, whole or not at all, with one that nobody else could read at any moment."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path, secret=True) as file:
        file.write(content)


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
