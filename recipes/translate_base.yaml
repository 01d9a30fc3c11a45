# NMTGMinor's default Transformer, for millions of sentences and for GPUs.
# It has taken training steps on a CPU only, and no BLEU is claimed for it. Its encoder has rotary
# positions, and its loss is averaged over the tokens.
family: translation

vocab:
  of: translation
  type: bpe
  size: 16000
  source:
    type: bpe
    size: 16000

model:
  encoder:
    type: text
    width: 512
    layers: 6
    heads: 8
    feed_forward: 2048
    dropout: 0.3
  decoder:
    width: 512
    layers: 6
    heads: 8
    feed_forward: 2048
    tied: true
    dropout: 0.3

batch:
  tokens: 8192
  max_tokens: 256

train:
  max_epochs: 30
  lr: 1
  accumulate_tokens: 24000
  optimizer:
    name: adam
    eps: 1e-9
    weight_decay: 0
  schedule:
    name: noam
    width: 512
    warmup: 4096steps

decode:
  beam: 4
  length_norm: true
