# A small LSTM language model, for a corpus's transcripts or for plain text of up to a few million
# words. It trains on a CPU.
family: lm

vocab:
  type: unigram
  size: auto

model:
  network:
    type: lstm
    width: 320
    dropout: 0.3

batch:
  tokens: 1536
  window: 48

train:
  max_epochs: 14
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
