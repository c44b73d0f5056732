"""The HTTP API: who may call, which replica answers, and what is recorded."""
