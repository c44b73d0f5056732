"""How much each person may use."""
