# WeNet's U2++ for AISHELL-1, for GPUs: --config corpus=/path/to/data_aishell
# It has taken training steps on a CPU only, and no error rate is claimed for it. The optimizer and
# the schedule are those of WeNet's Conformer.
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

decode:
  also:
    chunk16: chunk=16
