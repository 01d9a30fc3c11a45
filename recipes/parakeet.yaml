# Fine-tunes NVIDIA's Parakeet TDT, which knows 25 European languages: its predictor and joiner in
# full, and all 24 layers of its encoder through LoRA. It trains on a CPU, in about 8 GB.
family: parakeet

prepare:
  text:
    case: auto
    punctuation: keep

model:
  pretrained: nvidia/parakeet-tdt-0.6b-v3
  encoder:
    dropout: 0

batch:
  seconds: 20

augment:
  trim_db: 30

train:
  max_epochs: 1  # for under half an hour of speech, raise it until the run has 200 steps
  lr: 5e-5
  lora:
    rank: 16
    dropout: 0
    lr_factor: 10
    in_full: [encoder_projector, decoder, joint]
  int8: true
  clip_norm: 1
  metric: wer
  keep:
    last: 1
    best: 1
  log:
    histogram_epochs: 0

average:
  count: 1

decode:
  beam: 4
