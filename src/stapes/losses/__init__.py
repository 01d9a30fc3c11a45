"""Sequence losses: CTC, the exact and the pruned transducer (RNN-T) loss, TDT and cross-entropy."""
