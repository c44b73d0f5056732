"""The settings file: its schema, and reading it with errors that name the line."""

from hotpool_core.settings.loader import load, parse
from hotpool_core.settings.schema import Cluster, Model, Placement, Replicas, Server, Settings

__all__ = ["Cluster", "Model", "Placement", "Replicas", "Server", "Settings", "load", "parse"]
