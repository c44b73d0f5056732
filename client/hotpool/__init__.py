"""Hotpool: one OpenAI-compatible URL for the models on your HPC clusters."""
