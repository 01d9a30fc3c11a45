"""The transducer (RNN-T), with a stateless or LSTM prediction network and optional CTC head."""
