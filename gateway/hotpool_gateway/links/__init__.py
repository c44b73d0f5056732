"""How bytes reach an engine: over a node's link, by relay, or directly."""
