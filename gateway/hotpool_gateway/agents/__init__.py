"""Responses of several model turns: continued from the tool cache, or by tools that the gateway runs."""
