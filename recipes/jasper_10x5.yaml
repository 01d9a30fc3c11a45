# Jasper 10x5 with dense residuals, for GPUs: --config corpus=librispeech-960
# It has taken training steps on a CPU only, and no WER is claimed for it. The batch is NVIDIA's, for
# eight GPUs; with less memory, it goes in micro-batches.
family: ctc

prepare:
  trim_db: 60

features:
  type: nvidia
  bins: 64
  frame_ms: 20
  window: hanning
  low_hz: 0
  high_hz: 0
  max_stored: 100  # training computes its own, at random speeds

cmvn:
  scope: utterance

vocab:
  type: char

model:
  encoder:
    type: jasper
    prologue: [256, 11, 0.2]
    subsampling: 2
    blocks:
      - [256, 11, 0.2]
      - [256, 11, 0.2]
      - [384, 13, 0.2]
      - [384, 13, 0.2]
      - [512, 17, 0.2]
      - [512, 17, 0.2]
      - [640, 21, 0.3]
      - [640, 21, 0.3]
      - [768, 25, 0.3]
      - [768, 25, 0.3]
    repeat: 5
    epilogue: [[896, 29, 0.4], [1024, 1, 0.4]]
  predicts_unknown: false

batch:
  utterances: 512
  seconds: 10400  # room for that many of the longest, at the slowest speed
  max_seconds: 16.7
  pad_multiple: 16
  pad_step: 0.08

augment:
  speed: 0.15
  frequency_masks: 2
  frequency_width: 20
  time_masks: 2
  time_width: 75
  time_share: 1

train:
  max_epochs: 440
  lr: 0.01
  optimizer: {name: novograd, betas: [0.95, 0], weight_decay: 1e-3, decay_vectors: true}
  schedule: {name: exponential, warmup: 2 epochs, hold: 140 epochs, factor: 0.981, min_lr: 1e-5}
  clip_norm: 0
  ema: 0.999
  metric: wer

average:
  choose: best
  count: 1

decode:
  beam: 1
