# A small denoiser at 16 kHz. It trains on a CPU. As it stands it learns to remove synthetic noise;
# for real noise, set augment.noise.folder, and decode.noise to other recordings.
family: denoiser

prepare:
  untranscribed: true
  cut_seconds: 30

model:
  sample_rate: 16000
  group: 32
  width: 96
  layers: 5
  stacks: 2
  postnet_layers: 2
  postnet_kernel: 4
  level_seconds: 0.5
  residual: true
  discriminator:
    widest: 32
    copies: 2
    spectral: 4

loss:
  postnet_after: 0.5
  adversary_after: 0.9
  waveform_weight: 300
  fidelity_weight: 1
  adversary_weight: 0.02

batch:
  seconds: 6
  segment_seconds: 0.75

augment:
  steady:
    chance: 0.7
    level_db: [-60, -25]
    tilt_db: 6

train:
  max_epochs: 6
  lr: 3e-3
  lr_factors:
    discriminator: 0.3
  optimizer:
    name: muon
    weight_decay: 0.05
  schedule:
    warmup: 0.03
    hold: 0.3
  clip_norm: 5
  ema: 0.99

average:
  choose: last
  count: 1

export:
  check_utterances: 5
