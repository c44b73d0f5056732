"""What runs on a cluster: the node agent and the engines that it starts."""
