# A small Transformer with a CTC head, for corpora of minutes to a few hours. It trains on a CPU.
extends: las

model:
  encoder:
    type: transformer
    subsampling: 8
    pool_bins: 2
    channels: 64
    width: 128
    layers: 4
    feed_forward: 256
    dropout: 0.1
  decoder:
    type: transformer
    width: 96
    layers: 1
    feed_forward: 192
    source_positions: true

loss:
  ctc_weight: 0.5
  sampling: 0
