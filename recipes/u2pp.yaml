# A small U2++, which streams: a causal Conformer trained on chunks of many sizes, with a decoder
# for each direction. It trains on a CPU.
extends: conformer

cmvn:
  utterance_mean: false  # a stream has no whole utterance; augment.colour_db stands in

model:
  encoder:
    kernel: 12
    causal: true
    dropout: 0.1
  reverse_layers: 1

loss:
  reverse_weight: 0.3
  consistency_weight: 0.2

augment:
  colour_db: 4

decode:
  chunk: 16
  also:
    whole: chunk=0 left_chunks=-1
