"""Attention decoders, for ASR (attention-based encoder-decoder, AED) and translation."""
