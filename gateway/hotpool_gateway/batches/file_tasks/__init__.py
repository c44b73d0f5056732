"""File tasks: reading a batch's input on a cluster, or writing its results there. No format is known here."""
