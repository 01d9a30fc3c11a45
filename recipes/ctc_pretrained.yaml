# A pretrained encoder under a CTC head, for corpora of minutes to tens of hours.
# It trains on a CPU. Name the model: model.encoder.pretrained=facebook/wav2vec2-base-960h, say.
# For frames of 80 ms, such as Parakeet's, characters come too fast: set vocab.type=unigram.
family: ctc

vocab:
  type: char

model:
  encoder:
    type: pretrained
    new_layers: auto
    time_masks: 0.15
    channel_masks: 0.1

batch:
  seconds: 40

augment:
  speed: 0.1

# The encoder's rate, the betas and the three stages of the schedule are those with which wav2vec
# 2.0 was fine-tuned on 10 minutes to 10 hours. New layers and heads learn ten times as fast, and
# alone at first, so that their random gradients do not disturb the encoder.
train:
  max_epochs: 15
  lr: 5e-4
  lr_factors:
    encoder: 0.1
  freeze_for:
    encoder: 0.1
  optimizer:
    betas: [0.9, 0.98]
  schedule:
    warmup: 0.1
    hold: 0.4
  metric: cer  # it falls while the WER is still 100
  keep:
    last: 1
    best: 3
  log:
    histogram_epochs: 0

average:
  count: 3

decode:
  also:
    greedy: beam=1
