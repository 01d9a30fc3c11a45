# A small Transformer language model, for the same texts as lm_lstm. It trains on a CPU.
extends: lm_lstm

model:
  network:
    type: transformer
    width: 160
    layers: 3
    heads: 4
    feed_forward: 384
    context: 48
    dropout: 0.15
