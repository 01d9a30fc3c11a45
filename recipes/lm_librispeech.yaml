# neural_sp's LSTM language model for LibriSpeech, for GPUs. Give it the books' text as
# prepare.more_text. It has the tokens of las_librispeech and transformer_librispeech.
family: lm

vocab:
  type: bpe
  size: 10000

model:
  network:
    type: lstm
    width: 1024
    layers: 4
    residual: true
    glu: true

batch:
  tokens: 12800
  window: 200

train:
  max_epochs: 20
  lr: 1e-3
  optimizer:
    name: adam
    weight_decay: 0
  schedule:
    name: exponential
    warmup: 0
    hold: 4epochs
    factor: 0.9
  clip_norm: 1
