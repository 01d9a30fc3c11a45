# MLPerf's RNN-T, for GPUs: --config corpus=librispeech-960
# It has taken training steps on a CPU only, and no WER is claimed for it. A step has MLPerf's 1,024
# utterances, as four batches of 256 over all processes. With less memory, they go in micro-batches.
# MLPerf validates on dev-clean.
family: transducer

prepare:
  trim_db: 60

features:
  type: nvidia
  bins: 80
  frame_ms: 20
  window: hanning
  low_hz: 0
  high_hz: 0
  max_stored: 100  # training computes its own, at random speeds

cmvn:
  scope: utterance

vocab:
  type: unigram
  size: 1024

model:
  splice: {after: 2, every: 3}
  encoder:
    type: lstm
    width: 1024
    layers_before: 2
    subsampling: 2
    layers_after: 3
    dropout: 0.1
    initial_scale: 0.5
  predictor:
    type: lstm
    width: 512
    layers: 2
    dropout: 0.3
    initial_scale: 0.5
  joiner: 512
  joiner_dropout: 0.3
  validation: {max_symbols: 30, max_tokens: 300}

loss:
  ctc_weight: 0
  memory_mb: 1024

batch:
  utterances: 256
  seconds: 5200  # room for that many of the longest, at the slowest speed
  buckets: 6
  max_seconds: 16.7

augment:
  speed: 0.15
  frequency_masks: 2
  frequency_width: 20
  time_masks: 10
  time_share: 0.03
  time_width: 1000

train:
  max_epochs: 100
  accumulate: 4
  lr: 4e-3
  optimizer: {name: lamb, betas: [0.9, 0.999], eps: 1e-9, weight_decay: 1e-3, decay_vectors: true}
  schedule: {name: exponential, warmup: 6 epochs, hold: 40 epochs, factor: 0.935, min_lr: 1e-5}
  clip_norm: 1
  ema: 0.999
  metric: wer
  stop: {target: 5.8}
  log:
    mllog: true
    mllog_fields:  # add your submission_org and submission_platform
      submission_benchmark: rnnt
      submission_division: closed
      submission_status: onprem

average:
  choose: last
  count: 1

decode:
  beam: 1
  max_symbols: 30
  max_tokens: 300
