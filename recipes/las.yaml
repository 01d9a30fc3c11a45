# A small Listen, Attend and Spell with a CTC head, for corpora of minutes to a few hours. It trains
# on a CPU.
family: attention

features:
  speeds: [0.9, 1.0, 1.1]

cmvn:
  utterance_mean: true

vocab:
  type: unigram
  size: auto

model:
  encoder:
    type: blstm
    subsampling: 4
    pool_bins: 2
    width: 128
    layers: 2
    strides: [1, 2]
    dropout: 0.15
  decoder:
    type: lstm
    embedding: 128
    width: 128
    attention: 64
    kernel: 11
    bottleneck: 128
    dropout: 0.15

loss:
  ctc_weight: 0.4
  sampling: 0.1

batch:
  seconds: 30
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
  max_epochs: 40
  lr: 4e-3
  optimizer:
    name: muon
    weight_decay: 0.2
  schedule:
    warmup: 0.1
    hold: 0.2
  clip_norm: 10
  ema: 0.99

average:
  choose: last
  count: 5

decode:
  method: joint
  also:
    attention: method=attention
