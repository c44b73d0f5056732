"""The settings file: its schema, and reading it with errors that name the line."""

from hotpool_core.settings.clusters import Cluster, JobOptions, Placement
from hotpool_core.settings.loader import load, parse
from hotpool_core.settings.models import Model, Server
from hotpool_core.settings.scaling import Replicas
from hotpool_core.settings.schema import Settings

__all__ = ["Cluster", "JobOptions", "Model", "Placement", "Replicas", "Server", "Settings", "load", "parse"]
