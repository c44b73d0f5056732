"""The ways to start a job: on this machine, with Slurm or PBS, or as a Globus Compute task; and their transport."""
