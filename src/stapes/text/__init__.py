"""Text normalisation, sentence splitting, and tokenizers."""
