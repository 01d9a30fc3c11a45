family: waveglow
features:
  type: tacotron
  sample_rate: 16000
  bins: 8
  cepstra: 13
  use_energy: true
  frame_ms: 64.0
  hop_ms: 2.0
  low_hz: 0.0
  high_hz: 8000.0
  window: hanning
  preemphasis: 0.0
  snip_edges: false
  scale: 1.0
  log_base: e
  speeds:
  - 1.0
  max_stored: 1000
cmvn:
  scope: global
  utterance_mean: false
  file: ''
vocab:
  type: none
  size: auto
  table: ''
  pieces: ''
  voices: none
  of: text
  source:
    type: none
    size: auto
    table: ''
    pieces: ''
  sub1:
    type: none
    size: auto
    table: ''
    pieces: ''
  sub2:
    type: none
    size: auto
    table: ''
    pieces: ''
model:
  voice_width: 0
  group: 16
  flows: 6
  exit_every: 3
  exit_channels: 4
  width: 2
  layers: 2
  upsampled: 1
  preemphasis: 0.9
  recompute: false
  validation:
    sigma: 0.6
loss:
  sigma: 1.0
batch:
  seconds: 2.56
  tokens: 2000
  fewest: 0
  window: 50
  order: document
  segment_seconds: 0.32
  pad_multiple: 1
  pad_seconds: 0.0
  utterances: 0
  buckets: 0
  sorted_epochs: 0
  min_seconds: 0.0
  max_seconds: 0.0
  min_tokens: 0
  max_tokens: 0
  mix: {}
train:
  max_epochs: 5
  seed: 0
  lr: 0.002
  lr_factors: {}
  reference_batch: 0
  optimizer:
    name: muon
    betas:
    - 0.9
    - 0.98
    eps: 1e-08
    momentum: 0.9
    gradient_averaging: false
    weight_decay: 0.05
    decay_vectors: false
  schedule:
    name: polynomial
    warmup: 0.03
    hold: 0.3
    start_lr: 0.0
    min_lr: 0.0
    power: 1.0
    factor: 0.9
    width: 256
    time_constant: 0.2
    patience: 0
    cooldown: 0
    reload_best: false
  sgd:
    from_epoch: 0
    lr_factor: 1.0
    decay: 0.5
  accumulate: 1
  accumulate_tokens: 0
  clip_norm: 2.0
  clip_value: 0.0
  clip_value_in: []
  ema: 0.99
  precision: auto
  gradient_compression: none
  compile: false
  freeze: []
  warm_start:
    path: ''
    only: []
    skip: []
    whatever_fits: false
  metric: loss
  best_from_epoch: 1
  stop:
    patience: 0
    target: null
  extra:
    epochs: 0
    lr_factor: 1.0
  faults:
    max_skips: 15
    explosion_factor: 20.0
    max_loss: null
    snapshot_steps: 0
    max_rollbacks: 5
  processes: auto
  workers: auto
  rehearse: true
  keep:
    last: 5
    best: 5
    every: 0
  checkpoint:
    every_epochs: 1
    every_steps: 0
    every_minutes: 15.0
  job:
    epochs: 0
    minutes: 0.0
    margin_seconds: 120
  log:
    every_steps: 50
    histogram_epochs: 5
    picture_epochs: 5
    profile_from_step: 0
    profile_steps: 3
    mllog: false
    mllog_fields: {}
prepare:
  text:
    language: ''
    unicode: NFC
    case: keep
    punctuation: keep
    inner_marks: keep
    cjk_spaces: keep
    spell_out: none
decode:
  seed: 0
  griffin_lim: false
  iterations: 60
  sigma: 0.6
