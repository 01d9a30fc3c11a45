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
    time_masks: 0

batch:
  seconds: 20

augment:
  trim_db: 30

train:
  max_epochs: 1  # for under half an hour of speech, raise it until the run has 200 steps
  lr: 3e-5
  clip_norm: 1
  # It is the output layer too. Frozen, it keeps the tokens that a small corpus lacks.
  freeze: [decoder.embed_tokens]
  metric: wer  # the dev loss may rise while the WER still falls
  keep:
    last: 1
    best: 1
  log:
    histogram_epochs: 0

average:
  count: 1
