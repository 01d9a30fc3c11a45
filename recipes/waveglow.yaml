# A small WaveGlow for minutes of speech, with the features of `tacotron2`. It trains on a CPU.
family: waveglow

prepare:
  hold_out: utterances
  untranscribed: true
  cut_seconds: 30

features:
  type: tacotron
  frame_ms: 64
  hop_ms: 16
  low_hz: 0
  high_hz: 8000
  window: hanning
  preemphasis: 0
  max_stored: 1000

vocab:
  type: none

model:
  group: 16
  flows: 6
  exit_every: 3
  exit_channels: 4
  width: 64
  layers: 4
  upsampled: 6
  preemphasis: 0.9
  normalise: true
  validation: {sigma: 1}

loss:
  mel_weight: 2

batch:
  seconds: 2.56
  segment_seconds: 0.32

train:
  max_epochs: 5
  lr: 2e-3
  optimizer:
    name: muon
    weight_decay: 0.05
  schedule:
    warmup: 0.03
    hold: 0.3
  clip_norm: 2
  ema: 0.99

average:
  choose: last
  count: 1

export:
  check_utterances: 5

decode:
  sigma: 1  # chosen on a dev set: with 0.6, the audio is too quiet
  also:
    griffin_lim: griffin_lim=true
