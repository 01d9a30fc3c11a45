# A pretrained encoder under a transducer, which learns some of the language's spelling too.
# It trains on a CPU. Name the model: model.encoder.pretrained=facebook/wav2vec2-base-960h, say.
extends: ctc_pretrained
family: transducer

vocab:
  type: unigram
  size: auto

model:
  monotonic: true

loss:
  ctc_weight: 0.5
