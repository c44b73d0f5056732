"""What a run notes in its batches' metadata."""

from openai.types import Batch

RUN = "hotpool_run"  # in each part but the first: the first's id
PART = "hotpool_part"  # such as 2/3
RETRIES = "hotpool_retries"  # the run whose failed lines it has
ROWS = "hotpool_rows"  # the file of `rows.py`, which the service keeps as long as the results
DIGEST = "hotpool_digest"  # of the first run's files, by which the same call finds it again
CLUSTER = "hotpool_cluster"  # where its input lies
NAME = "file"  # for the console
UNSENT = "hotpool_unsent"  # likewise: how many records had no request


def label(batch: Batch, name: str) -> str:
    return (batch.metadata or {}).get(name, "")


def run_of(batch: Batch) -> str:
    return label(batch, RUN) or batch.id
