"""The scaling policy against simulated clusters."""
