"""Normalising text, cutting it into sentences, and vocabularies."""
