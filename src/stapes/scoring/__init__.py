"""Scores of text and of audio, their intervals, and the paired test."""
