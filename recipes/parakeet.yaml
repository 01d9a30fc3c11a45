# Fine-tunes NVIDIA's Parakeet TDT, which knows 25 European languages: the top four of its 24
# layers, with its predictor and joiner. The layers below run only once. It trains on a CPU.
family: parakeet

prepare:
  text:
    case: auto
    punctuation: keep

model:
  pretrained: nvidia/parakeet-tdt-0.6b-v3
  encoder:
    trained_layers: 4
    store_frozen: true

batch:
  seconds: 40

train:
  max_epochs: 2
  lr: 5e-5
  clip_norm: 1
  metric: wer
  validation:
    every: 0.5epochs
  keep:
    last: 1
    best: 2
  log:
    histogram_epochs: 0

average:
  count: 2

decode:
  beam: 1
