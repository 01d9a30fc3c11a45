# NVIDIA's Tacotron2 for LJSpeech, with CookieTTS's guided attention and frame dropping. For a GPU.
family: tacotron

prepare:
  hold_out: utterances
  dev_share: 0.008
  test_share: 0.04
  text:
    case: lower
    spell_out: aloud

features:
  type: tacotron
  sample_rate: 22050
  frame_ms: 46.44  # 1024 samples
  hop_ms: 11.61    # 256
  low_hz: 0
  high_hz: 8000
  window: hanning
  preemphasis: 0

vocab:
  type: char

loss:
  guidance_weight: 0.05
  guidance_width: 0.5
  drop_frames:
    value: 0.2
    after: 5000steps
    over: 20000steps

batch:
  seconds: 660
  utterances: 64

train:
  max_epochs: 500
  lr: 1e-3
  optimizer:
    name: adam
    betas: [0.9, 0.999]
    weight_decay: 1e-6
    decay_vectors: true
  schedule:
    warmup: 0
    power: 0
  clip_norm: 1

export:
  check_utterances: 5
