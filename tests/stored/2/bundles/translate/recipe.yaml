family: translation
vocab:
  type: unigram
  size: auto
  table: ''
  pieces: ''
  voices: none
  of: translation
  source:
    type: unigram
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
  splice:
    before: 0
    after: 0
    every: 1
  encoder:
    width: 8
    layers: 3
    heads: 4
    feed_forward: 8
    dropout: 0.15
    type: text
    memory: 0
  decoder:
    width: 8
    layers: 3
    heads: 4
    feed_forward: 8
    dropout: 0.15
    type: transformer
    positions: rotary
    source_positions: false
    tied: true
    memory: 0
  bayesian: false
  language_bottleneck: 64
loss:
  smoothing: 0.1
  ctc_weight: 0.0
  mirror_weight: 0.0
  reconstruction_weight: 0.0
  language_weight: 0.0
  noise_samples: 0
  noise_offset: 8.0
  text_only_weight: 0.0
batch:
  seconds: 40.0
  tokens: 2000
  fewest: 30
  window: 50
  order: document
  segment_seconds: 0.5
  pad_multiple: 1
  pad_seconds: 0.0
  utterances: 0
  buckets: 0
  sorted_epochs: 0
  min_seconds: 0.0
  max_seconds: 0.0
  min_tokens: 0
  max_tokens: 200
  mix: {}
train:
  max_epochs: 14
  seed: 0
  lr: 0.005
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
    weight_decay: 0.1
    decay_vectors: false
  schedule:
    name: polynomial
    warmup: 0.05
    hold: 0.2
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
  clip_norm: 1.0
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
  beam: 5
  length_bonus: 0.0
  lm: ''
  lm_weight: 0.3
  lm_use: fusion
  features_agree: false
  max_ratio: 2.0
  own_tokens: false
