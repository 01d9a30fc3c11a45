# neural_sp's Transformer for LibriSpeech, for GPUs.
# It has taken training steps on a CPU only, and no WER is claimed for it. It differs as
# las_librispeech does, and its encoder has rotary positions. A step has eight batches of 32.
extends: las_librispeech

model:
  encoder:
    type: transformer
    front_end: vgg
    subsampling: 4
    channels: 32
    width: 256
    layers: 12
    heads: 4
    feed_forward: 2048
  decoder:
    type: transformer
    width: 256
    layers: 6
    heads: 4
    feed_forward: 2048

loss:
  sampling: 0

batch:
  utterances: 32
  seconds: 600

train:
  accumulate: 8
  max_epochs: 50
  lr: 5
  optimizer:
    betas: [0.9, 0.997]
    eps: 1e-9
  schedule:
    name: noam
    width: 256
    warmup: 25000steps
    hold: 0
    factor: 0.9  # the default, as noam has none
