"""The one function that Hotpool registers with Globus Compute. Where commands run on this host, it is just called.

Only its source travels, to whatever Python the endpoint has. So it imports inside itself, quotes its annotations and
keeps to the syntax of Python 3.8. Any change to it is a new function, with a new id for `allowed_functions`.
"""

from typing import Any


def hotpool_site(task: "dict[str, Any]") -> "Any":
    """Run Hotpool's commands on a cluster, or pass relay traffic to one of its jobs."""
    import http.client
    import json
    import os
    import re
    import shutil
    import subprocess
    import time
    from contextlib import suppress
    from pathlib import Path
    from string import Template

    jobs = Path(task["folder"]).expanduser().absolute() / "jobs"
    # A job inherits its submitter's environment, which holds the gateway's or the endpoint's own secrets.
    inherited = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LD_LIBRARY_PATH", "KRB5CCNAME")
    inherited_for_the_scheduler = ("SLURM_CONF", "PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER")

    def result(status: "int", out: "str" = "", err: "str" = "") -> "dict[str, Any]":
        return {"status": status, "out": out, "err": err[-4000:]}

    def execute(command: "dict[str, Any]", folder: "Path") -> "dict[str, Any]":
        env = {name: os.environ[name] for name in inherited + inherited_for_the_scheduler if name in os.environ}
        if command["keep_environment"]:
            env = {name: value for name, value in os.environ.items() if not name.startswith("GLOBUS_")}
        env.update(task["env"])
        for name, template in task.get("templates", {}).items():
            try:
                env[name] = Template(template).substitute({name: "", **os.environ, **env})
            except KeyError as unset:
                # A path may be meant for the jobs alone, and a program that is missed for it is named anyway.
                if name.startswith(("SLURM", "SBATCH", "PBS", "KRB5")):
                    return result(126, err=f"{unset.args[0]} is not set here, but `env` needs it for {name}.")
        env.update(command["env"])
        try:
            done = subprocess.run(
                command["argv"],
                cwd=str(folder),
                env=env,
                timeout=command["timeout"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            return result(124, err="{} did not finish in {} s".format(command["argv"][0], command["timeout"]))
        except OSError as error:
            return result(127, err="cannot run {}: {}".format(command["argv"][0], error.strerror))
        return result(done.returncode, done.stdout, done.stderr)

    def write_private(path: "Path", text: "str") -> None:
        partial = path.with_name(path.name + ".partial")
        with os.fdopen(os.open(str(partial), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(text.encode())
        partial.replace(path)

    def expired(folder: "Path") -> bool:
        """People keep their own work in a folder named `jobs`. Ours is known by its name and its scripts."""
        if not re.fullmatch("(r|j|check)-[0-9a-f]{12}", folder.name):
            return False
        log = folder / "job.log"
        if time.time() - (log if log.exists() else folder).stat().st_mtime < 60 * 86400:
            return False
        return (folder / "env.sh").exists() and ((folder / "job.sh").exists() or (folder / "weights.sh").exists())

    def prune() -> None:
        """A submit waits for this, and other submits prune at the same time."""
        deadline = time.monotonic() + 5
        for folder in jobs.iterdir():
            with suppress(OSError):
                if time.monotonic() < deadline and expired(folder):
                    shutil.rmtree(str(folder), ignore_errors=True)

    def execute_once(command: "dict[str, Any]") -> "Any":
        """Making the job's folder is the claim. Whoever comes second gets the first one's result."""
        folder = jobs / command["claim"]
        stored = folder / "result.json"
        # A Globus task cannot be cancelled, and may arrive long after it was given up on.
        if not folder.exists() and time.time() > command["expires_at"]:
            return result(125, err="the submission expired on its way to the cluster (or the two clocks differ)")
        try:
            folder.mkdir(mode=0o700)
        except FileExistsError:
            deadline = time.time() + (command["timeout"] or 0)
            while not stored.exists() and time.time() < deadline:
                time.sleep(0.2)
            return json.loads(stored.read_text()) if stored.exists() else result(125, err="an earlier try broke off")
        with suppress(OSError):
            prune()
        for name, text in command["files"].items():
            write_private(folder / name, text)
        outcome = execute(command, folder)
        write_private(stored, json.dumps(outcome))
        return outcome

    def run(command: "dict[str, Any]") -> "Any":
        try:
            jobs.mkdir(mode=0o700, parents=True, exist_ok=True)
            return execute_once(command) if command["claim"] else execute(command, jobs)
        except OSError as error:
            return result(126, err=str(error))

    def relay(replica: "str", exchange: "dict[str, Any]") -> "Any":
        try:
            address = json.loads((jobs / replica / "relay.json").read_text())
            connection = http.client.HTTPConnection(address["host"], address["port"], timeout=20)
            try:
                connection.request("POST", "/", json.dumps(exchange), {"authorization": address["secret"]})
                return json.loads(connection.getresponse().read())
            finally:
                connection.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            return {"problem": "the node does not answer the login node: " + str(error)}

    if "relay" in task:
        return relay(task["relay"], task["exchange"])
    return [run(command) for command in task["commands"]]
