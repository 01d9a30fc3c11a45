# A full-size pruned Conformer transducer, for GPUs: --config corpus=librispeech-960
# It has taken training steps on a CPU only. Its settings are a starting point, with no WER behind
# them. The batch is meant for four GPUs of 40 GB. With less memory, it goes in micro-batches.
family: transducer

features:
  max_stored: 20000  # for CMVN; training computes its own, at random speeds

vocab:
  type: bpe
  size: 500

model:
  encoder:
    subsampling: 4
    channels: 128
    width: 512
    layers: 12
    heads: 8
    feed_forward: 2048
    kernel: 31
    dropout: 0.1
  predictor:
    context: 2
  joiner: 512
  activation: tanh

loss:
  type: pruned
  band: 5
  ctc_weight: 0.2
  memory_mb: 1024

batch:
  seconds: 2400
  pad_multiple: 16
  pad_step: 0.08

augment:
  speed: 0.1
  frequency_masks: 2
  frequency_width: 27
  time_masks_per_second: 0.8
  time_width: 50

train:
  max_epochs: 50
  lr: 1e-3
  optimizer:
    name: adamw
    weight_decay: 0.01
  schedule:
    warmup: 0.1
    hold: 0.2

average:
  choose: last
  count: 10

decode:
  beam: 4
  ctc_weight: 0.2
