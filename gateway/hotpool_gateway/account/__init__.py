"""The routes for what is one's own: keys and usage."""
