"""Guesses calls from where agents have taken their arguments before. It needs no model.

`values` finds the values in a message, and `state` holds a conversation's. `candidates` makes calls of them, with the
`clues` that speak for each, and `learned` has their chances. `study` learns those, and `predictor` uses them.
"""

from hotpool_speculation.patterns.learned import Patterns
from hotpool_speculation.patterns.predictor import FromPatterns

__all__ = ["FromPatterns", "Patterns"]
