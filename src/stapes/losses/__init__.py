"""Sequence losses."""
