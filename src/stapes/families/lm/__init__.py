"""Language models: LSTM or Transformer, over the same tokens as a recogniser."""
