"""Installs the provider."""

import shutil
import subprocess

from tests.support.oidc import HERE, INSTALLED

INSTALLED.mkdir(parents=True, exist_ok=True)
for name in ("package.json", "package-lock.json"):
    shutil.copy(HERE / name, INSTALLED)
subprocess.run(
    ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"], cwd=INSTALLED, check=True
)
