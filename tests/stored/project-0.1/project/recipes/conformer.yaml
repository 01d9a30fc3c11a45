# A small Conformer with joint CTC and attention, for corpora of minutes to a few hours. It trains
# on a CPU.
family: attention

features:  # WeNet's, so that its runtime can serve the export
  scale: 32768
  snip_edges: true
  high_hz: 0
  speeds: [0.9, 1.0, 1.1]

cmvn:
  utterance_mean: true

vocab:
  type: unigram
  size: auto

model:
  encoder:
    front_end: wenet
    subsampling: 4
    pool_bins: 2
    channels: 32
    width: 128
    layers: 3
    heads: 4
    feed_forward: 256
    macaron: false
    kernel: 11
    largest_chunk: 25  # it never streams, but a context that varies curbs overfitting
    dropout: 0.15
  decoder:
    width: 96
    layers: 1
    heads: 4
    feed_forward: 192
    source_positions: true
    dropout: 0.1

loss:
  ctc_weight: 0.5
  consistency_weight: 0.25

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
  max_epochs: 30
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
  method: rescoring
  also:
    ctc_greedy: method=ctc_greedy
    ctc_prefix_beam: method=ctc_prefix_beam
    attention: method=attention
    joint: method=joint
