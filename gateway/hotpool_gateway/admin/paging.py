"""Pages of jobs and of replicas. The first has all the live ones, and each has up to `limit` that have ended."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from fastapi import Query

from hotpool_scheduler.records import JobRecord, ReplicaRecord

Record = TypeVar("Record", JobRecord, ReplicaRecord)
EndedWithin = Annotated[float, Query(ge=0, le=1e9, description="Seconds for which ended ones stay.")]
MostEnded = Annotated[int, Query(ge=1, le=1000, description="Of the ended ones. The first page has all the live.")]

MOST_ENDED = 500


def page_of(records: Sequence[Record], limit: int) -> tuple[list[Record], dict[str, Any]]:
    """They include one ended record more than `limit` if there is another page. Also returns the page's own fields."""
    ended = sorted((each for each in records if each.ended_at), key=lambda each: (each.ended_at, each.id), reverse=True)
    extra = ended.pop() if len(ended) > limit else None
    fields = {"has_more": extra is not None, "last_id": ended[-1].id if ended else None}
    return [each for each in records if each is not extra], fields
