"""The admins' routes for the fleet, keys and usage. Only admins get through to anything under `/admin`."""
