# Fine-tunes a Whisper checkpoint on a few hours of speech. It trains on a CPU. With a GPU, set
# model.pretrained=openai/whisper-large-v3-turbo and train.lr=1e-5. Set prepare.text.language too.
family: whisper

prepare:
  text:
    case: auto

model:
  pretrained: openai/whisper-base
  encoder:
    dropout: 0

batch:
  seconds: 40

augment:
  speed: 0.1

train:
  max_epochs: 5
  lr: 5e-5
  schedule:
    warmup: 0.1
  clip_norm: 1
  # It is the output layer too. Frozen, it keeps the tokens that a small corpus lacks.
  freeze: [decoder.embed_tokens]
  metric: wer  # the dev loss may rise while the WER still falls
  keep:
    last: 1
    best: 2
  log:
    histogram_epochs: 0

average:
  choose: best
  count: 2
