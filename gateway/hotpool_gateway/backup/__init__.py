"""One consistent copy of a deployment, and putting it back."""
