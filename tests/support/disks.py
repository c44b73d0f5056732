"""A real file system that a test can fill."""

import subprocess
from contextlib import contextmanager

from tests.support.programs import missing, require


@contextmanager
def small_disk(folder, size):
    mounted = subprocess.run(
        [require("mount"), "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True
    )
    if mounted.returncode:
        missing("only root can mount a small file system")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
