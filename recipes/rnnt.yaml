# A small convolutional transducer for corpora of minutes to a few hours. It trains on a CPU.
# Each `auto` is fitted to the corpus, and logged with its reason. Write a value to fix it.
family: transducer

features:
  speeds: [0.9, 1.0, 1.1]

cmvn:
  utterance_mean: true

vocab:
  type: auto
  size: auto

model:
  encoder:
    subsampling: auto
    pool_bins: 2
    channels: auto
    width: auto
    layers: auto
    heads: 0
    feed_forward: auto
    macaron: false
    kernel: auto
    dropout: auto
  predictor:
    context: 1
  joiner: 128
  monotonic: true
  initial_blank_share: auto

loss:
  type: auto
  ctc_weight: 0.5
  consistency_weight: auto

batch:
  seconds: auto
  sorted_epochs: auto
  pad_multiple: 8

augment:
  tempo: auto
  warp: 0.03
  hiss: 0.5
  frequency_masks: 2
  frequency_width: 15
  time_masks_per_second: 1.5
  time_width: auto

train:
  max_epochs: auto
  lr: 4e-3
  optimizer:
    name: muon
    weight_decay: auto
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
  # These are chosen on the dev set. Take one off the list to fix it.
  tune: [average, lm, lm_weight, length_bonus, blank_penalty, ctc_weight, beam]
