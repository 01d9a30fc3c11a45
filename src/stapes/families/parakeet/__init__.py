"""Parakeet's transducers, TDT and RNN-T, with their published predictor, joiner and tokenizer."""
