# Zipformer-M as a pruned transducer with CR-CTC, for GPUs: --config corpus=librispeech-960
# It has taken training steps on a CPU only, so no WER stands behind it. The batch is meant for
# several GPUs; with less memory, it goes in micro-batches.
family: transducer

features:
  max_stored: 20000  # for CMVN; training computes its own, at random speeds

vocab:
  type: bpe
  size: 500

model:
  encoder:
    type: zipformer  # its default sizes are Zipformer-M's
    settle: 6000steps  # 20,000 steps of 600 seconds
  predictor:
    context: 2
  joiner: 512
  activation: tanh

loss:
  type: pruned
  band: 5
  ctc_weight: 0.1
  consistency_weight: 0.02
  consistency_warmup: 2000steps
  memory_mb: 1024

batch:
  seconds: 2000
  pad_multiple: 16
  pad_step: 0.08

# CR-CTC masks 2.5 times as much of the time as usual.
augment:
  speed: 0.1
  frequency_masks: 2
  frequency_width: 27
  time_masks_per_second: 0.4
  time_width: 100
  time_share: 0.375

train:
  max_epochs: 150  # the paper's 50 each have the corpus at three speeds
  lr: 0.045
  optimizer:
    name: scaled_adam
    weight_decay: 0
  schedule:
    name: eden
    warmup: 500steps
    start_lr: 0.0045
    lr_epochs: 10.5epochs
  clip_norm: 0  # ScaledAdam clips by itself
  keep:
    best: 1

average:
  choose: last
  count: 30

decode:
  beam: 4
  ctc_weight: 0.2
