"""The fleet's one writer: replicas and their jobs, the gateway processes, and which of those leads."""
