"""What `hotpool batch` does: from a scientist's files to batches, and from batches to one file of results."""
