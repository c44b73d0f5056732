"""The deployment's own load, replayed in the simulator with other settings."""
