"""A gateway process: its start, its wiring, its server, its checks and its shutdown."""
