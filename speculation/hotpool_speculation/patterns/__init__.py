"""Guesses calls from where agents have copied their arguments before. It needs no model.

`scene` finds a conversation's values, `recipes` turns them into candidate calls, and `learner` learns their chances.
"""

from hotpool_speculation.patterns.learner import Patterns
from hotpool_speculation.patterns.predictor import FromPatterns

__all__ = ["FromPatterns", "Patterns"]
