"""What the families that make audio share."""
