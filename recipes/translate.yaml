# A small Transformer that translates text, for tens of thousands of sentences. It trains on a CPU.
family: translation

vocab:
  of: translation
  type: unigram
  size: auto
  source:
    type: unigram

model:
  encoder:
    type: text
    width: 128
    layers: 3
    feed_forward: 384
    dropout: 0.15
  decoder:
    width: 128
    layers: 3
    feed_forward: 384
    positions: rotary
    tied: true
    dropout: 0.15

batch:
  tokens: 2000
  fewest: 30
  max_tokens: 200

train:
  max_epochs: 14
  lr: 5e-3
  optimizer:
    name: muon
    weight_decay: 0.1
  schedule:
    warmup: 0.05
    hold: 0.2
  clip_norm: 1
  ema: 0.99

average:
  choose: best
  count: 2

decode:
  beam: 5
