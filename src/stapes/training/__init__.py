"""The trainer: one training loop that serves every model family."""
