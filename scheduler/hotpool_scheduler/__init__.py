"""How many replicas of each model run, and where."""
