"""PBS's commands, written from the OpenPBS manual pages and the recordings in `tests/data/openpbs-23.06`.

Jobs run at once as local processes, unless `paused` exists. `max_queued` may hold the account's limit.
Called as `scripted_pbs.py FOLDER COMMAND ARGS...`, through the small programs that `install` writes.
"""

import getopt
import getpass
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

NODES = "".join(
    f"{name}\n     Mom = {name}\n     state = {state}\n{jobs}     resources_available.ncpus = 16\n"
    "     resources_available.ngpus = 4\n     sharing = force_exclhost\n\n"
    for name, state, jobs in [
        ("x1", "free", ""),
        ("x2", "free", ""),
        ("x3", "free", "     jobs = 1.pbs/0\n"),
        ("x4", "down", ""),
    ]
)
ABOUT = {
    "-B": "Server: pbs\n    default_queue = debug\n    max_run = [u:PBS_GENERIC=5]",
    "-Q": "Queue: debug\n    resources_max.walltime = 01:00:00\n    enabled = True\n\n"
    "Queue: gpu\n    resources_max.walltime = 06:00:00\n    enabled = True\n\nQueue: old\n    enabled = False\n",
}


def install(folder):
    (folder / "bin").mkdir(parents=True)
    for command in COMMANDS:
        program = folder / "bin" / command
        program.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S {__file__} {folder} {command} "$@"\n')
        program.chmod(0o755)
    return folder / "bin"


def jobs(folder):
    found = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.job")}
    for job in found.values():
        status = Path(f"/proc/{job.get('session_id')}/stat")
        if job["job_state"] == "R" and (not status.exists() or ") Z " in status.read_text()):
            job |= {"job_state": "F", "Exit_status": job.get("Exit_status", 1)}
    return found


def save(folder, job_id, job):
    (folder / f"{job_id}.new").write_text(json.dumps(job))
    (folder / f"{job_id}.new").replace(folder / f"{job_id}.job")


def qsub(folder, args):
    given, (script,) = getopt.getopt(args, "A:N:hj:l:o:q:r:v:")
    options = dict(given)
    if options.get("-q", "gpu") != "gpu":
        sys.exit("qsub: Unknown queue")
    limit = folder / "max_queued"
    if limit.exists() and sum(job["job_state"] != "F" for job in jobs(folder).values()) >= int(limit.read_text()):
        print("qsub: would exceed complex's per-user limit", file=sys.stderr)
        sys.exit(38)
    resources = dict(value.split("=", 1) for option, value in given if option == "-l")
    variables = dict(pair.split("=") for pair in options["-v"].split(",")) if "-v" in options else {}
    variables["PBS_O_WORKDIR"] = str(Path.cwd())
    job_id = f"{os.getpid()}.pbs"
    job = {"Job_Name": options.get("-N", script), "Variable_List": variables, "Resource_List": resources, "args": args}
    if "-h" in options:
        job |= {"job_state": "H", "Hold_Types": "u"}
    elif (folder / "paused").exists():
        estimate = {"start_time": time.asctime(time.gmtime(time.time() + 3600))}
        job |= {
            "job_state": "Q",
            "estimated": estimate,
            "comment": "Not Running: Insufficient amount of resource: ngpus",
        }
    else:
        hosts = folder / f"{job_id}.nodes"
        hosts.write_text("".join(f"x{n}\nx{n}\n" for n in range(1, int(resources["select"].split(":")[0]) + 1)))
        # A job starts in the home folder, with none of the submitter's environment.
        env = variables | {"PBS_NODEFILE": str(hosts), "PATH": os.defpath, "HOME": str(folder)}
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(
            ["bash", Path(script).absolute()], cwd=folder, env=env, start_new_session=True, **quiet
        )
        job |= {"job_state": "R", "session_id": process.pid, "stime": time.asctime(time.gmtime())}
    save(folder, job_id, job)
    print(job_id)


def qselect(folder, args):
    options = dict(getopt.getopt(args, "N:u:")[0])
    for job_id, job in jobs(folder).items():
        if job["job_state"] != "F" and job["Job_Name"] == options["-N"] and options["-u"] == getpass.getuser():
            print(job_id)


def qstat(folder, args):
    if args[0] in ABOUT:
        print(ABOUT[args[0]])
        return
    given, ids = getopt.getopt(args, "EfF:wx")
    options = dict(given)
    known = jobs(folder)
    found = [job_id for job_id in ids if job_id in known and (known[job_id]["job_state"] != "F" or "-x" in options)]
    # OpenPBS's main branch prints only the first job as JSON, unless `-E` has it ask for all at once.
    only_first = options.get("-F") == "json" and "-E" not in options
    shown = {job_id: known[job_id] for job_id in (found[:1] if only_first else found)}
    if options.get("-F") == "json":
        print(
            json.dumps(
                {"timestamp": int(time.time()), "pbs_version": "23.06.06", "pbs_server": "pbs"}
                | ({"Jobs": shown} if shown else {})
            )
        )
    else:
        for job_id, job in shown.items():
            print(f"Job Id: {job_id}", *(f"    {name} = {value}" for name, value in job.items()), sep="\n")
    sys.exit(0 if found == ids or (found and "-E" in options) else 35)


def qdel(folder, args):
    job = jobs(folder)[args[0]]
    if job["job_state"] in "RS":
        signal_session(job, signal.SIGCONT)
        signal_session(job, signal.SIGTERM)
    save(folder, args[0], job | {"Exit_status": 271} | {"job_state": "R" if job["job_state"] in "RS" else "F"})


def qsig(folder, args):
    """Only `-s suspend`, which is how PBS preempts."""
    signal_session(job := jobs(folder)[args[-1]], signal.SIGSTOP)
    save(folder, args[-1], job | {"job_state": "S"})


def signal_session(job, number):
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            if os.getsid(pid) == job["session_id"]:
                os.kill(pid, number)


def pbsnodes(folder, args):
    print(NODES, end="")


def pbs_tmrsh(folder, args):
    """The command is no child of ours there, so neither its output nor our signals pass."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    sys.exit(subprocess.call(args[1:], env={"PBS_TEST_HOST": args[0]}, start_new_session=True, **quiet))


COMMANDS = {command.__name__: command for command in (qsub, qselect, qstat, qdel, qsig, pbsnodes, pbs_tmrsh)}

if __name__ == "__main__":
    if Path(sys.argv[1], "down").exists():
        sys.exit(f"Connection refused\n{sys.argv[2]}: cannot connect to server pbs (errno=15010)")
    COMMANDS[sys.argv[2]](Path(sys.argv[1]), sys.argv[3:])
