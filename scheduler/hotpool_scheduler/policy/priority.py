"""Who may take whose GPUs in a pool."""

from enum import IntEnum
from typing import NamedTuple

from hotpool_scheduler.policy.sizing import Size


class Priority(IntEnum):
    """Why a model has a replica awake, or wants one."""

    IDLE = 0
    FORESEEN = 1
    BATCH = 2
    LOAD = 3
    ONLY = 4  # the only replica of a model that is in use
    PROMISED = 5


class Claim(NamedTuple):
    """How much a replica is wanted."""

    priority: Priority  # it may take the GPUs of any that are lower
    soon: bool = True  # a job that runs is better than free GPUs in one that is queued
    takes_turns_up_to: Priority | None = None  # for users who wait, and have no replica


def priority_of(size: Size, rank: int) -> Priority:
    """Of a model's replica that has so many more useful ones before it."""
    if rank < size.floor:
        return Priority.PROMISED if rank < size.promised else Priority.ONLY
    if rank < size.working:
        return Priority.LOAD if rank < size.firm else Priority.BATCH
    return Priority.FORESEEN if rank < size.start.replicas else Priority.IDLE
