"""Metrics (WER, CER, BLEU, perplexity, audio quality), confidence intervals and paired tests."""
