model:
  splice:
    before: 0
    after: 0
    every: 1
  encoder:
    type: pretrained
    pretrained: ''
    trained_layers: all
    store_frozen: false
    new_layers: 0
    dropout: 0.1
    time_masks: 0.05
    channel_masks: 0.0
    gradient_checkpointing: false
  pretrained: '.../tmp2z08s29k'
loss:
  long_form_share: 0.15
  joined_share: 0.15
  timestamp_share: 0.2
  earlier_text_share: 0.2
  padded_share: 0.03
batch:
  utterances: 0
  seconds: 40.0
  min_seconds: 0.0
  max_seconds: 0.0
  buckets: 0
  sorted_epochs: 0
  min_tokens: 0
  max_tokens: 0
  pad_multiple: 1
  pad_seconds: 0.0
  mix: {}
augment:
  speed: 0.0
  pitch: 0.0
  volume_db: 0.0
  reverb:
    folder: ''
    chance: 0.5
  noise:
    folder: ''
    chance: 0.5
    snr_db:
    - 5.0
    - 20.0
  babble:
    chance: 0.0
    snr_db:
    - 13.0
    - 20.0
  steady:
    chance: 0.0
    level_db:
    - -80.0
    - -20.0
    tilt_db: 0.0
  lowest_rate: 0
  a_law: 0.0
  mu_law: 0.0
  codec: 0.0
  tempo: 0.0
  warp: 0.0
  hiss: 0.0
  hiss_db: 17.0
  colour_db: 0.0
  frequency_masks: 0
  frequency_width: 15
  time_masks: 0
  time_masks_per_second: 0.0
  time_width: 15
  time_share: 0.2
train:
  max_epochs: 30
  max_steps: 0
  seed: 0
  attempt: 1
  lr: 0.001
  lr_factors: {}
  layer_decay: 1.0
  reference_batch: 0
  optimizer:
    name: adamw
    betas:
    - 0.9
    - 0.98
    eps: 1e-08
    momentum: 0.9
    gradient_averaging: false
    weight_decay: 0.01
    decay_vectors: false
  schedule:
    name: polynomial
    warmup: 0.1
    hold: 0.0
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
  clip_norm: 5.0
  clip_value: 0.0
  clip_value_in: []
  ema: 0.0
  precision: auto
  gradient_compression: none
  compile: false
  freeze: []
  freeze_for: {}
  warm_start:
    path: ''
    only: []
    skip: []
    whatever_fits: false
  lora:
    rank: 0
    alpha: 0
    dropout: 0.05
    modules: []
  validation:
    every: 1
    from_epoch: 1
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
  beam: 1
  length_bonus: 0.0
  lm: ''
  lm_weight: 0.3
  lm_use: fusion
  features_agree: false
  hotwords: []
  hotword_file: ''
  hotword_weight: 0.5
  chunk: 0
  left_chunks: -1
  window: auto
  loop_tokens: 32
family: whisper
