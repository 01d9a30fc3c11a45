"""Searches, and the parts that they are made of. TorchScript compiles all of them.

A search is a module from the encoder's output (B, T, D) and its lengths to each utterance's
hypotheses, best first.
"""
