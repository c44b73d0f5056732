"""How much each person may use, and has used."""
