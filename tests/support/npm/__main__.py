import shutil
import subprocess
from pathlib import Path

from tests.support.npm import INSTALLED

INSTALLED.mkdir(parents=True, exist_ok=True)
for name in ("package.json", "package-lock.json"):
    shutil.copy(Path(__file__).with_name(name), INSTALLED)
subprocess.run(
    ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"], cwd=INSTALLED, check=True
)
