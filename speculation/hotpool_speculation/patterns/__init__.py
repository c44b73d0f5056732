"""Guesses calls from where agents have copied their arguments before. It needs no model.

`state` holds a conversation's values, a `pattern` makes calls of them, and `learner` learns their chances.
"""

from hotpool_speculation.patterns.learner import FromPatterns, Patterns

__all__ = ["FromPatterns", "Patterns"]
