import os
import subprocess
import sys

from tests.support import scripted_pbs
from tests.support.programs import missing


class Pbs:
    """The scripted PBS, with the same controls as `Slurm`."""

    def __init__(self, lab):
        if sys.platform != "linux":
            missing("the scripted PBS needs Linux")
        self.folder = lab.folder / "pbs"
        self.env = {"PATH": f"{scripted_pbs.install(self.folder)}:{os.environ['PATH']}"}

    def run(self, *argv):
        return subprocess.run(argv, env=self.env, capture_output=True, text=True, check=True).stdout.strip()

    def jobs(self):
        return [job_id for job_id, job in scripted_pbs.jobs(self.folder).items() if job["job_state"] != "F"]

    def cancel(self, job_id):
        self.run("qdel", job_id)

    def pause(self):
        (self.folder / "paused").touch()

    def submit_foreign_job(self):
        return self.run("qsub", "-h", "-N", "thesis", "job.sh")

    def stop_controller(self):
        (self.folder / "down").touch()

    def start_controller(self):
        (self.folder / "down").unlink()

    def settings(self, lab, **more):
        env = self.env | lab.job_env
        return {"scheduler": "pbs", "folder": lab.folder / "site", "poll_interval": "1s", "env": env} | more
