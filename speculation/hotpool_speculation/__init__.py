"""Runs an agent's likely tool calls while its model is still thinking. The client and the gateway both use it.

A conversation is a list of OpenAI chat messages. `Speculator` holds the rules, and each `Predictor` only suggests.
"""
