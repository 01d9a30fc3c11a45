# CookieTTS's HiFi-GAN denoiser at 48 kHz. For a GPU. Its recorded noise is added with
# augment.noise.folder=FOLDER augment.noise.chance=1 augment.noise.snr_db=[10,30].
family: denoiser

prepare:
  untranscribed: true
  cut_seconds: 30

batch:
  seconds: 4
  segment_seconds: 0.5

augment:
  lowest_rate: 22050
  steady:
    chance: 1

train:
  max_epochs: 20
  lr: 1e-5
  lr_factors:
    discriminator: 100
  optimizer:
    name: adam
    betas: [0.9, 0.999]
    weight_decay: 0
  schedule:
    warmup: 1000steps
    power: 0

average:
  choose: last
  count: 1

export:
  check_utterances: 2

decode:
  snr_db: [10, 30]
