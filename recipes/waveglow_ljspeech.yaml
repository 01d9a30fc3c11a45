# NVIDIA's WaveGlow for LJSpeech, with the features of `tacotron2_ljspeech`. For a GPU.
# As there, the audio enters the flow at its own level. model.normalise=true learns sooner.
family: waveglow

prepare:
  hold_out: utterances
  untranscribed: true
  cut_seconds: 30
  dev_share: 0.008
  test_share: 0.04

features:
  type: tacotron
  sample_rate: 22050
  frame_ms: 46.44  # 1024 samples
  hop_ms: 11.61    # 256
  low_hz: 0
  high_hz: 8000
  window: hanning
  preemphasis: 0
  max_stored: 1000

vocab:
  type: none

batch:
  seconds: 8.7
  segment_seconds: 0.725  # 62 hops, the nearest to 16,000 samples

train:
  max_epochs: 60
  lr: 1e-4
  optimizer:
    name: adam
    betas: [0.9, 0.999]
    weight_decay: 0
  schedule:
    warmup: 0
    power: 0
  clip_norm: 0

average:
  choose: last
  count: 1

export:
  check_utterances: 2

decode:
  also:
    griffin_lim: griffin_lim=true
