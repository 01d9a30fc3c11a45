"""Stapes trains speech models reproducibly."""

__version__ = "0.1.0"
