"""schemathesis against the gateway's own OpenAPI page."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = os.environ.get("HOTPOOL_TEST_EXAMPLES", "5")  # for each route


@pytest.mark.timeout(600)
def test_schemathesis_gets_no_500(lab, postgresql):
    """On PostgreSQL, which refuses more values than SQLite does."""
    model = {"urls": [lab.engine().url]}
    gateway = lab.serve(models={"m": model}, database=postgresql.another_database())
    # Only these few values lead past a 404.
    (lab.folder / "schemathesis.toml").write_text(
        '[parameters]\n"path.model" = "m"\n"query.model" = "m"\n"path.cluster" = "local"\n'
    )
    options = ["--checks", "not_a_server_error", "--phases", "coverage,fuzzing", "--seed", "1"]
    options += ["--request-timeout", "300"]  # a what-if has the lowest priority, and waits long on a busy machine
    options += ["--max-examples", EXAMPLES, "--generation-database", "none", "--suppress-health-check", "all"]
    # With this, it could revoke its own key, and every later request would stop at the gate.
    options += ["--exclude-path-regex", r"keys/\{key_id\}", "--header", f"authorization: Bearer {gateway.key}"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{gateway.url}/openapi.json", *options]
    done = subprocess.run(command, cwd=lab.folder, env=lab.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    statuses = [line["status"] for line in gateway.log() if "status" in line]
    assert (statuses.count(200) > 100, 500 in statuses) == (True, False)
