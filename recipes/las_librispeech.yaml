# neural_sp's BLSTM Listen, Attend and Spell for LibriSpeech, for GPUs.
# It has taken training steps on a CPU only, and no WER is claimed for it. neural_sp also fuses a
# language model, which takes a training of its own: set decode.lm=lm_librispeech and
# decode.lm_weight=0.5. The vocabulary, batches, masks and epochs are our own choices.
family: attention

features:
  scale: 32768
  window: hamming
  snip_edges: true
  high_hz: 0

vocab:
  type: bpe
  size: 10000

model:
  encoder:
    type: blstm
    front_end: vgg
    subsampling: 4
    channels: 32
    width: 512
    layers: 5
    dropout: 0.4
  decoder:
    type: lstm
    embedding: 512
    width: 1024
    attention: 512
    filters: 10
    kernel: 201
    bottleneck: 1024
    dropout: 0.4

loss:
  ctc_weight: 0.3
  smoothing: 0.1
  sampling: 0.2

batch:
  seconds: 400
  sorted_epochs: 1

augment:
  frequency_masks: 2
  frequency_width: 27
  time_masks: 2
  time_width: 100

train:
  max_epochs: 30
  lr: 1e-3
  optimizer:
    name: adam
    weight_decay: 0
  schedule:
    name: exponential
    warmup: 0
    hold: 9epochs
    factor: 0.85
  clip_norm: 5

decode:
  method: joint
  beam: 10
  length_norm: true
  eos_threshold: 1.5
  ctc_weight: 0.3
