# The small Zipformer, trained on chunks so that it streams. It trains on a CPU.
extends: zipformer

cmvn:
  utterance_mean: false  # a stream has no whole utterance; augment.colour_db stands in

model:
  encoder:
    causal: true
    chunks: [4, 8, 16, 0]
    left_contexts: [16, 32, 0]

loss:
  delay_penalty: 0.025  # so that a runtime's word times are within 100 ms

augment:
  colour_db: 4

decode:
  chunk: 8
  left_chunks: 4
  blank_penalty: 1  # or a stream's greedy search drops words, and takes the gap for a pause
