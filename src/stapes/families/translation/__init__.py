"""Translation with a Transformer, from text or from speech."""
