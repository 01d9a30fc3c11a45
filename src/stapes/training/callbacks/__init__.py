"""Callbacks, which log, display or profile a run without changing it."""
