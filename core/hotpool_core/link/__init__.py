"""The link: one WebSocket, dialled by a node, that carries all requests to its replica."""
