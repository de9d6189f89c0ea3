"""A stream of batches with late labels, and its alarm."""
