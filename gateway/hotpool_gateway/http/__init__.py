"""What every route shares: bodies, replies, limits on a connection, and the request log."""
