# WeNet's Conformer for AISHELL-1, for GPUs: --config corpus=/path/to/data_aishell
# It has taken training steps on a CPU only, and no error rate is claimed for it. WeNet gives each
# GPU 16 utterances; batch.utterances is for all together, here four.
family: attention

prepare:
  text: {cjk_spaces: remove}

features:
  scale: 32768
  snip_edges: true
  high_hz: 0
  speeds: [0.9, 1.0, 1.1]

vocab:
  type: char

model:
  encoder:
    front_end: wenet
    subsampling: 4
    channels: 256
    width: 256
    layers: 12
    heads: 4
    positions: wenet
    feed_forward: 2048
    kernel: 15
    convolution_norm: batch
    dropout: 0.1
  decoder:
    width: 256
    layers: 6
    heads: 4
    feed_forward: 2048
    dropout: 0.1

loss:
  ctc_weight: 0.3
  smoothing: 0.1

batch:
  utterances: 64
  seconds: 1300
  pad_multiple: 8
  pad_step: 0.08

augment:
  frequency_masks: 2
  frequency_width: 10
  time_masks: 2
  time_width: 50
  time_share: 1

train:
  max_epochs: 240
  accumulate: 4
  lr: 2e-3
  optimizer: {name: adam, betas: [0.9, 0.999], weight_decay: 0}
  schedule: {name: inverse_sqrt, warmup: 25000 steps}
  clip_norm: 5

average:
  choose: best
  count: 30

decode:
  method: rescoring
  beam: 10
  ctc_weight: 0.333  # WeNet adds half of CTC's score to the decoder's
  also:
    ctc_greedy: method=ctc_greedy
    ctc_prefix_beam: method=ctc_prefix_beam
    attention: method=attention
