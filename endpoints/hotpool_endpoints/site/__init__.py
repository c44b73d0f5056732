"""Preparing a cluster: `hotpool site install`."""
