# A small U2++, which streams: a causal Conformer trained on chunks of many sizes, with a decoder
# for each direction. It trains on a CPU.
extends: conformer

cmvn:
  utterance_mean: false  # a stream has no whole utterance; augment.colour_db stands in

model:
  encoder:
    subsampling: 4
    macaron: false
    kernel: 12
    causal: true
    largest_chunk: 25
  reverse_layers: 1

loss:
  reverse_weight: 0.3

augment:
  colour_db: 4

train:
  max_epochs: 30

decode:
  chunk: 16
  also:
    whole: chunk=0 left_chunks=-1
