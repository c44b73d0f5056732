"""A plugin for stock vLLM that keeps an agent's sequence resident between turns, and drafts its tool calls.

The node agent copies this package into the engine's path under another name. So its own imports are relative, and
the others are of the standard library and vLLM alone.
"""

PACKAGE = "hotpool_vllm"

# A secret that the gateway draws for one response, and sends with each of its turns.
TAG_HEADER = "x-hotpool-tag"
# POST {"tag", "calls": [{"name", "arguments"}]}: what the tool cache holds for that response now, newest first.
# `calls` is null once the response is over.
GUESSES = "/hotpool/guesses"
# GET: for each ability, null or why it is off.
ABILITIES = "/hotpool/abilities"

RESIDENCY, EARLY_EXIT = "residency", "early exit"
MOST_GUESSES = 16
