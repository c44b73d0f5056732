"""The request path. Read it in this order: `route`, `service`, `forward`, then `body` and `dialects`."""
