# Deep fusion: las and lm_lstm are trained first and frozen, and a gate learns to join them.
extends: las

model:
  fused_lm: lm_lstm

train:
  max_epochs: 5
  warm_start:
    path: las
    skip: [decoder.fusion]
  freeze: [encoder, ctc, decoder.embedding, decoder.core]

average:
  count: 1
