# A small model that translates speech, helped by a CTC loss on the transcripts. It trains on a CPU.
family: translation

features:
  speeds: [0.9, 1.0, 1.1]

cmvn:
  utterance_mean: true

vocab:
  of: translation
  type: unigram
  size: auto
  source:
    type: unigram

model:
  encoder:
    type: conformer
    subsampling: 8
    pool_bins: 2
    width: 128
    layers: 3
    feed_forward: 256
    macaron: false
    kernel: 7
  decoder:
    width: 128
    layers: 2
    feed_forward: 256
    source_positions: true
    tied: true

loss:
  ctc_weight: 0.5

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
  clip_norm: 2
  ema: 0.99

average:
  choose: last
  count: 5

decode:
  beam: 5
