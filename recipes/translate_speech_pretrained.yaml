# Speech translation from a pretrained encoder, for corpora of minutes to tens of hours.
# It trains on a CPU. Name a model of the spoken language, in model.encoder.pretrained.
family: translation

vocab:
  of: translation
  type: unigram
  size: auto
  source:
    type: unigram

# The encoder stays as it was published, and so runs only once over the corpus. With many hours of
# speech, train its top layers too, at a lower rate: train.lr_factors={encoder.speech.encoder: 0.02}.
model:
  encoder:
    type: pretrained
    trained_layers: 0
    store_frozen: true
    time_masks: 0.15
    channel_masks: 0.1
  decoder:
    width: 128
    layers: 2
    feed_forward: 256
    source_positions: true
    tied: true

loss:
  ctc_weight: 0.5  # on the transcripts

batch:
  seconds: 30

train:
  max_epochs: 40
  lr: 4e-3
  optimizer:
    name: muon
    weight_decay: 0.2
  schedule:
    warmup: 0.1
    hold: 0.2
  clip_norm: 2
  keep:
    last: 3
    best: 1
  log:
    histogram_epochs: 0

average:
  choose: last
  count: 3

decode:
  beam: 5
