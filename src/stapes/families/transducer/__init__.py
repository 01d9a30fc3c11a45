"""The RNN-T, with a stateless or an LSTM predictor, and perhaps an auxiliary CTC head."""
