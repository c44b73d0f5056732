"""Guesses calls from where agents have copied their arguments before. It needs no model.

`state` holds a conversation's values, a `pattern` makes calls of them, and `learner` learns their chances.
"""

from hotpool_speculation.patterns.learner import Patterns
from hotpool_speculation.patterns.predictor import FromPatterns

__all__ = ["FromPatterns", "Patterns"]
