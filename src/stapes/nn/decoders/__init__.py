"""Decoders that attend to an encoder's output, for recognition and translation."""
