"""The fleet as a request sees it: a model's replicas, its queue, and which replica gets a request."""
