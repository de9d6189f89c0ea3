"""The saved format, and the only code that knows older ones."""
