"""`hotpool check`: tries each service and cluster that the settings name."""
