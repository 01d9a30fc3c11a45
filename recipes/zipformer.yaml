# A small Zipformer transducer, for corpora of minutes to hours. It trains on a CPU.
extends: rnnt

model:
  encoder:
    type: zipformer
    subsampling: 4
    pool_bins: 2
    channels: [8, 16, 32]
    downsampling: [4, 8, 4]
    layers: [1]
    widths: [128]
    feed_forward: [192]
    heads: [2]
    kernels: [5]
    query_width: 16
    dropout: 0.05
    initial_scale: 4
    regularisers: []  # so small a model underfits even without them

loss:
  consistency_weight: 0

train:
  max_epochs: 40
  optimizer:
    weight_decay: 0.1
