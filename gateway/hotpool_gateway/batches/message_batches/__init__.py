"""Anthropic's Message Batches. Each is an ordinary batch for `/v1/messages`, translated on its way in and out."""
