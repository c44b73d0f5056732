"""Short-lived values that all gateway processes can see: cached tool outputs, guessed calls, and metrics."""
