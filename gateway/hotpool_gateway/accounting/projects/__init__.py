"""Projects: what their members spend, the caps that their managers set, and their statements."""
