"""The node agent: it dials the gateway, runs one engine, and carries requests between them."""
