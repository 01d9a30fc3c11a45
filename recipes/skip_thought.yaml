# A small skip-thought sentence encoder, for running text. It trains on a CPU.
family: skip_thought

vocab:
  type: unigram
  size: auto

model:
  embedding: 96
  width: 160

batch:
  tokens: 2000
  max_tokens: 200

train:
  max_epochs: 8
  lr: 6e-3
  optimizer:
    name: muon
    weight_decay: 0.2
  schedule:
    warmup: 0.05
    hold: 0.2
  clip_norm: 1
  ema: 0.99

average:
  choose: best
  count: 2

decode:
  also:
    distant: neighbours=false
