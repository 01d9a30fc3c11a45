# A small Jasper, for corpora of minutes to a few hours. It trains on a CPU.
family: ctc

features:
  type: nvidia
  bins: 32
  frame_ms: 20
  window: hanning
  low_hz: 0
  high_hz: 0
  speeds: [0.9, 1.0, 1.1]

cmvn:
  utterance_mean: true

vocab:
  type: unigram
  size: auto

model:
  encoder:
    type: jasper
    prologue: [128, 7, 0.1]
    subsampling: 4
    blocks: [[96, 5, 0.1], [96, 5, 0.1], [96, 5, 0.1]]
    repeat: 2
    epilogue: [[128, 5, 0.1], [192, 1, 0.1]]

loss:
  consistency_weight: 0.3

batch:
  seconds: 30
  pad_multiple: 8

augment:
  tempo: 0.25
  warp: 0.03
  hiss: 0.5
  frequency_masks: 2
  frequency_width: 6
  time_masks_per_second: 1.5
  time_width: 15

train:
  max_epochs: 50
  lr: 4e-3
  optimizer:
    name: muon
    weight_decay: 0.1
  schedule:
    warmup: 0.1
    hold: 0.2
  clip_norm: 10
  ema: 0.99

average:
  choose: last
  count: 5

decode:
  also:
    greedy: beam=1
