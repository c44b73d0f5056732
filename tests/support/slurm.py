"""A real Slurm cluster on loopback: two nodes with four make-believe GPUs each, and accounting."""

import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.lab import listens
from tests.support.ports import free_port
from tests.support.programs import missing, require
from tests.support.waiting import eventually

NODES = {"n1": "a100", "n2": "h100"}
ACCOUNTING = [
    "add cluster test",
    "add qos cheap",
    "add qos two MaxJobsPU=2",
    "add qos single MaxSubmitJobsPU=1",
    "add account lab",
    "add account spent GrpTRESMins=cpu=1",
    "add user root Account=lab,spent QOS=normal,cheap,two,single",
    "modify user root set DefaultAccount=lab",
]


class Slurm:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._configure()
        munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        self._spawn("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *munge)
        eventually((folder / "munge.sock").exists)
        self._start_accounting()
        self.start_controller()
        self.nodes = [self._spawn("slurmd", "-D", "-N", name) for name in ("n1", "n2")]
        eventually(lambda: self.run("sinfo", "-h", "-p", "gpu", "-o", "%t %D", check=False) == "idle 2")

    def _start_accounting(self):
        data = self.folder / "accounts"
        options = ["--no-defaults", f"--datadir={data}", "--user=root", "--innodb-log-file-size=8M"]
        options += ["--debug-no-sync", "--innodb-flush-method=nosync"]
        options += [f"--tmpdir={self.folder}"]  # a server that starts deletes any other's temporary tables
        self.run(require("mariadb-install-db"), *options, "--skip-test-db", "--force")
        address = [f"--socket={data}/s", f"--port={self._database_port}", "--bind-address=127.0.0.1"]
        self._spawn("mariadbd", *options, *address, "--skip-grant-tables")
        eventually(lambda: listens(self._database_port))
        self._spawn("slurmdbd", "-D")
        eventually(lambda: self.run("sacctmgr", "-n", "list", "qos", check=False))
        for change in ACCOUNTING:
            self.run("sacctmgr", "--immediate", *change.split())

    def start_controller(self):
        self.controller = self._spawn("slurmctld", "-D")
        eventually(lambda: "UP" in self.run("scontrol", "ping", check=False))

    def run(self, *argv, check=True):
        return subprocess.run(
            argv, env=os.environ | self.env, capture_output=True, text=True, check=check
        ).stdout.strip()

    def jobs(self, *options):
        return self.run("squeue", "-h", "-o", "%i", *options).split()

    def cancel(self, job_id):
        self.run("scancel", job_id)

    def pause(self):
        self.run("scontrol", "update", "PartitionName=gpu", "State=DOWN")

    def submit_foreign_job(self):
        return self.run(
            "sbatch", "--parsable", "--hold", "--job-name=thesis", "--comment=r-000000000000", "--wrap=true"
        )

    def preempt(self, job_id):
        node = self.run("squeue", "-h", "-j", job_id, "-o", "%N")
        self.run(
            "sbatch", "--partition=urgent", f"--nodelist={node}", "--exclusive", "--output=/dev/null", "--wrap=true"
        )
        eventually(lambda: self.run("squeue", "-h", "-j", job_id, "--states=all", "-o", "%T") == "PREEMPTED", 60)

    def stop_controller(self):
        self.controller.terminate()
        self.controller.wait()

    def reset(self):
        """Cancel all jobs, and wait for their nodes."""
        if self.controller.poll() is not None:
            self.start_controller()
        self.run("scontrol", "update", "PartitionName=gpu", "State=UP")
        self.run("scancel", "--me")
        if drained := self.run("sinfo", "-h", "--states=drain", "-o", "%N"):
            self.run("scontrol", "update", f"NodeName={drained}", "State=RESUME")
        eventually(lambda: not self.jobs(), 60)

    def settings(self, lab, **more):
        """For a cluster whose commands run here. Its jobs belong to the lab, and so end with it."""
        env = self.env | lab.job_env | more.pop("env", {})
        return {"scheduler": "slurm", "folder": lab.folder / self.folder.name, "poll_interval": "2s", "env": env} | more

    def _spawn(self, program, *args):
        return self.lab.spawn(require(program), *args, log=f"{self.folder.name}.log", env=self.env)

    def _configure(self):
        folder = self.folder
        controller, accounting, self._database_port, *ports = (free_port() for _ in range(5))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for gpu in range(4):
            (folder / f"gpu{gpu}").symlink_to(os.devnull)
        (folder / "gres.conf").write_text(
            "".join(f"NodeName={node} Name=gpu Type={kind} File={folder}/gpu[0-3]\n" for node, kind in NODES.items())
        )
        daemon = {
            "AuthInfo": f"socket={folder}/munge.sock",
            "CommunicationParameters": "NoInAddrAny",
            "DbdHost": "localhost",
            "DbdPort": accounting,
            "PidFile": folder / "d.pid",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "127.0.0.1",
            "StoragePort": self._database_port,
        }
        (folder / "slurmdbd.conf").write_text("".join(f"{name}={value}\n" for name, value in daemon.items()))
        (folder / "slurmdbd.conf").chmod(0o600)
        places = {
            "StateSaveLocation": "state",
            "SlurmdSpoolDir": "spool-%n",
            "SlurmctldPidFile": "c.pid",
            "SlurmdPidFile": "%n.pid",
        }
        options = {name: folder / place for name, place in places.items()} | {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": controller,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "AuthInfo": f"socket={folder}/munge.sock",
            "ProctrackType": "proctrack/linuxproc",  # like sites' cgroups, it signals every process of a job
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": "127.0.0.1",
            "AccountingStoragePort": accounting,
            "AccountingStoragePass": folder / "munge.sock",
            "AccountingStorageEnforce": "limits,qos,safe",
            "AccountingStorageTRES": "gres/gpu",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,bf_interval=1",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "CANCEL",
            "GresTypes": "gpu",
            "MailProg": "/bin/true",
            "KillWait": 3,
            "MessageTimeout": 4,
            "ReturnToService": 2,
        }
        lines = [f"{name}={value}" for name, value in options.items()]
        for (node, kind), port in zip(NODES.items(), ports, strict=True):
            has = f"CPUs=8 RealMemory=16000 Gres=gpu:{kind}:4"
            lines.append(f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} {has}")
        lines.append("PartitionName=gpu Nodes=ALL Default=YES MaxTime=600 State=UP")
        lines.append("PartitionName=cheap Nodes=ALL State=UP")
        lines.append("PartitionName=whole Nodes=ALL OverSubscribe=EXCLUSIVE State=UP")
        lines.append("PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP")
        lines.append("PartitionName=spare Nodes=n1 PreemptMode=CANCEL GraceTime=20 PriorityTier=0 State=UP")
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")


@contextmanager
def slurm_cluster(lab):
    for program in ("munged", "mariadbd", "slurmdbd", "slurmctld", "slurmd", "sbatch"):
        require(program)
    if os.geteuid() != 0:
        missing("Slurm's daemons need root")
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        cluster = Slurm(lab, Path(folder))
        try:
            yield cluster
        finally:
            cluster.reset()
            _kill_steps(folder)


def _kill_steps(folder):
    """The daemon of a step whose `srun` was killed outlives its job. It is known by its socket in the spool."""
    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error):
            if process.info["name"] == "slurmstepd" and any(
                c.laddr.startswith(folder) for c in process.net_connections("unix")
            ):
                process.kill()
