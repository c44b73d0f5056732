"""The gateway processes of one deployment: who they are, which one leads, and their metrics together."""
