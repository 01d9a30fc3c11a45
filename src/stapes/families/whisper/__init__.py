"""Whisper (Radford et al., 2022): running a published checkpoint, and fine-tuning it."""
