# A small convolutional transducer for corpora of minutes to a few hours. It trains on a CPU.
family: transducer

features:
  speeds: [0.9, 1.0, 1.1]

cmvn:
  utterance_mean: true

vocab:
  type: unigram
  size: auto

model:
  encoder:
    subsampling: 8
    pool_bins: 2
    channels: 64
    width: 160
    layers: 3
    heads: 0
    feed_forward: 320
    macaron: false
    kernel: 5
    dropout: 0.15
  predictor:
    context: 1
  joiner: 128
  monotonic: true

loss:
  ctc_weight: 0.5
  consistency_weight: 0.3

batch:
  seconds: 20
  pad_multiple: 8

augment:
  tempo: 0.25
  warp: 0.03
  hiss: 0.5
  frequency_masks: 2
  frequency_width: 15
  time_masks_per_second: 1.5
  time_width: 15

train:
  max_epochs: 50
  lr: 4e-3
  optimizer:
    name: muon
    weight_decay: 0.2
  schedule:
    warmup: 0.1
    hold: 0.2
  clip_norm: 2
  ema: 0.99

average:
  choose: last
  count: 5

decode:
  beam: 8
