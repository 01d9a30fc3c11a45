"""The RNN-T with a stateless predictor and an auxiliary CTC head."""
