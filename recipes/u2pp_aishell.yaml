# WeNet's U2++ for AISHELL-1, for GPUs: --config corpus=/path/to/data_aishell
# It has taken training steps on a CPU only, and no error rate is claimed for it. The batch is 16
# utterances on each of eight GPUs. WeNet's also has SpecSub and an attention dropout of 0.1, which
# Stapes lacks.
extends: conformer_aishell

model:
  encoder:
    kernel: 8
    convolution_norm: layer
    causal: true
    largest_chunk: 25
  decoder:
    layers: 3
  reverse_layers: 3

loss:
  reverse_weight: 0.3

batch:
  utterances: 128
  seconds: 2600

train:
  max_epochs: 360
  accumulate: 1
  lr: 1e-3

decode:
  ctc_weight: 0.231  # WeNet adds 0.3 of CTC's score to the decoders'
  reverse_weight: 0.5
  also:
    chunk16: chunk=16
