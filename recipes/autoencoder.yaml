# A small speech autoencoder, with the features of `waveglow`. It trains on a CPU.
family: autoencoder

prepare:
  hold_out: utterances
  untranscribed: true

features:
  type: tacotron
  frame_ms: 64
  hop_ms: 16
  low_hz: 0
  high_hz: 8000
  window: hanning
  preemphasis: 0

vocab:
  type: none

model:
  splice:
    after: 3
    every: 4
  encoder:
    type: blstm
    subsampling: 1
    width: 96
    layers: 1
    dropout: 0
  latent: 16
  decoder:
    frames_per_step: 4
    prenet: 32
    width: 128
    attention: 32
    filters: 8
    reach: 3
    postnet: 64
    postnet_layers: 2
    postnet_dropout: 0.1

loss:
  gate_weight: 5
  guidance_weight: 2
  guidance_width: 0.1
  drop_frames:
    value: 0.2

batch:
  seconds: 60

train:
  max_epochs: 25
  lr: 4e-3
  optimizer:
    name: muon
    weight_decay: 0.05
  schedule:
    warmup: 0.03
    hold: 0.3
  clip_norm: 1
  ema: 0.99

average:
  choose: last
  count: 3

export:
  check_utterances: 5
