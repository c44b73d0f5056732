"""One reading of why a job waits, from Slurm's reasons and from PBS's comments."""

import re
from typing import NamedTuple

from hotpool_core.replicas import Outlook
from hotpool_scheduler.launcher import Job


class Reading(NamedTuple):
    outlook: Outlook
    words: str = ""  # for someone who does not know the workload manager
    doomed: bool = False  # waiting will not help, whatever the site's admins do

    def job(self, job_id: str, name: str, theirs: str = "", expected_start: float | None = None) -> Job:
        """`theirs` are the workload manager's own words."""
        reason = f"{self.words} ({theirs})" if self.words and theirs else self.words or theirs
        start = None if self.outlook is Outlook.NEVER else expected_start
        return Job(job_id, name, False, reason, start, outlook=self.outlook, doomed=self.doomed)


HELD = Reading(Outlook.NEVER, "Held")
QUEUE_FULL = Reading(Outlook.NEEDS_ROOM, "the account has as many jobs in the queue as it may")
_IN_TURN = Reading(Outlook.WILL_START)
_IMPOSSIBLE = Reading(Outlook.NEVER, "the site does not allow such a job", doomed=True)
_BROKEN = Reading(Outlook.NEVER, "the site could not launch it", doomed=True)
_SPENT = Reading(Outlook.NEVER, "the account's allocation is spent")
_AT_A_LIMIT = Reading(Outlook.NEEDS_ROOM, "the account runs as much as it may")

# The first that matches counts.
SLURM = {
    r"JobHeld.*": HELD,
    r"launch.failed.*": _BROKEN,
    r"PartitionTimeLimit|(QOS|Assoc)MaxWall.*": _IMPOSSIBLE._replace(words="its `walltime` is above the site's limit"),
    r"PartitionConfig|Invalid(Account|QOS)|(Account|QOS)NotAllowed|BadConstraints": _IMPOSSIBLE,
    r"(QOS|Assoc)Max\w*Per(Job|Node)\w*|QOSMin\w*|DependencyNeverSatisfied": _IMPOSSIBLE,
    # Slurm also says this while nodes are only drained.
    r"PartitionNodeLimit": Reading(Outlook.NEVER, "its partition cannot give it that many nodes now"),
    r"(QOS|Assoc)Grp\w*((?<!Run)Minutes|Wall)\w*|QOSUsageThreshold": _SPENT,
    r"(QOS)?Max\w*Per(User|Account)\w*|Assoc(Max|Grp)\w*|(QOS|Association)(Job|Resource)Limit": _AT_A_LIMIT,
}
PBS = {
    r".*too many failed attempts.*": _BROKEN,
    # ALCF takes a file system out this way, and puts it back.
    r"Can Never Run: Insufficient amount of server resource.*": Reading(
        Outlook.NEVER, "something that it needs is down"
    ),
    r"Can Never Run.*": _IMPOSSIBLE,
    r"Not Running: (?i:.*\b(user|group|project)\b.*\blimit\b.*)": _AT_A_LIMIT,
}


def read(theirs: str, readings: dict[str, Reading]) -> Reading:
    return next((reading for pattern, reading in readings.items() if re.fullmatch(pattern, theirs)), _IN_TURN)
