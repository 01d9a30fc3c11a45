# A small RNN-T of LSTMs, shaped like MLPerf's. It trains on a CPU, and it streams.
family: transducer

features:
  type: nvidia
  bins: 40
  frame_ms: 20
  window: hanning
  low_hz: 0
  high_hz: 0
  speeds: [0.9, 1.0, 1.1]

vocab:
  type: unigram
  size: auto

model:
  splice: {after: 2, every: 3}
  encoder:
    type: lstm
    width: 160
    layers_before: 1
    layers_after: 2
    dropout: 0.1
  predictor:
    type: lstm
    width: 64
    dropout: 0.3
  joiner: 128
  monotonic: true

loss:
  ctc_weight: 0.5

batch:
  seconds: 30
  pad_multiple: 12

augment:
  tempo: 0.25
  warp: 0.03
  hiss: 0.5
  colour_db: 4
  frequency_masks: 2
  frequency_width: 6
  time_masks_per_second: 1
  time_width: 10

train:
  max_epochs: 60
  lr: 4e-3
  optimizer:
    name: muon
    weight_decay: 0.1
  schedule:
    warmup: 0.1
    hold: 0.2
  clip_norm: 2
  ema: 0.99

average:
  choose: last
  count: 5

decode:
  also:
    greedy: beam=1
