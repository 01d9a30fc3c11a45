"""The neural language model (LM): trained by its own family, and used in fusion and rescoring."""
