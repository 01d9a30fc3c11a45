# The small `rnnt` with causal convolutions, so that it streams. It trains on a CPU.
extends: rnnt

cmvn:
  utterance_mean: false  # a stream has no whole utterance; augment.colour_db stands in

vocab:
  most_subwords: 96  # with longer ones, which it cannot see to their ends, it finds no alignment

model:
  encoder:
    causal: true

augment:
  colour_db: 4
