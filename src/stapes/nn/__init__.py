"""Network blocks that model families share."""
