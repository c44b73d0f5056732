"""The replicas that this process can reach, and the ways to reach them."""
