"""A pool's job as a picture: a cell for each GPU, and under those each replica across its own."""

from dataclasses import dataclass

from hotpool_gateway.console.api_client import Json


@dataclass(frozen=True)
class Cell:
    replica: Json | None
    span: int


@dataclass(frozen=True)
class JobPicture:
    job: Json
    awake: list[list[Cell]]  # rows; more than one where replicas share a GPU, or wait for it
    asleep: list[list[Cell]]
    gigabytes_asleep: float


def pictures(jobs: list[Json], replicas: list[Json]) -> list[JobPicture]:
    by_id, found = {replica["id"]: replica for replica in replicas}, []
    for job in jobs:
        if job["pooled"] and not job["ended_at"]:
            own = [by_id[name] for name in job["replicas"] if name in by_id]
            asleep = [replica for replica in own if replica["state"] == "asleep"]
            awake = [replica for replica in own if replica["state"] != "asleep"]
            memory = sum(replica["weights_size"] or 0 for replica in asleep) / (1 << 30)
            width = max(1, job["gpus"])
            found.append(
                JobPicture(job, _rows(awake, width) or [[Cell(None, 1)] * width], _rows(asleep, width), memory)
            )
    return found


def _rows(replicas: list[Json], width: int) -> list[list[Cell]]:
    """Each replica goes in the first row that has its GPUs free. One without a GPU takes a row."""
    rows: list[list[Json | None]] = []
    for replica in sorted(replicas, key=lambda replica: replica["state"] == "queued"):
        gpus = replica["gpu_ids"] or range(width)
        if not (row := next((row for row in rows if not any(row[gpu] for gpu in gpus)), None)):
            rows.append([None] * width)
            row = rows[-1]
        for gpu in gpus:
            row[gpu] = replica
    return [_cells(row) for row in rows]


def _cells(row: list[Json | None]) -> list[Cell]:
    cells: list[Cell] = []
    for replica in row:
        if replica and cells and cells[-1].replica is replica:
            cells[-1] = Cell(replica, cells[-1].span + 1)
        else:
            cells.append(Cell(replica, 1))
    return cells
