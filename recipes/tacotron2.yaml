# A small Tacotron2 for minutes of one voice, such as the corpus embedded-voice. It trains on a CPU.
# For several speakers, set vocab.voices=speaker and model.voice_width=32.
family: tacotron

prepare:
  hold_out: utterances
  text:
    case: lower
    spell_out: aloud

features:
  type: tacotron
  frame_ms: 64
  hop_ms: 16
  low_hz: 0
  high_hz: 8000
  window: hanning
  preemphasis: 0

vocab:
  type: char

model:
  width: 128
  convolutions: 2
  dropout: 0.1
  decoder:
    frames_per_step: 4
    prenet: 64
    width: 192
    attention: 64
    filters: 16
    reach: 7
    postnet: 96
    postnet_layers: 3
    postnet_dropout: 0.1

loss:
  gate_weight: 5
  guidance_weight: 0.5
  guidance_width: 0.2
  drop_frames:
    value: 0.1

batch:
  seconds: 32

train:
  max_epochs: 60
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
