"""What `hotpool up` does: choose and install an engine, write settings, serve, and say how to call."""
