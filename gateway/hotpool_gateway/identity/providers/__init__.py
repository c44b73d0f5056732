"""Whoever vouches for people: Globus, and OpenID Connect providers."""
