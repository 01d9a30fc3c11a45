# WeNet's Conformer for LibriSpeech, for GPUs: --config corpus=librispeech-960
# It has taken training steps on a CPU only, and no WER is claimed for it. WeNet gives each GPU 12
# utterances; batch.utterances is for all together, here eight. The accumulation and the averaging
# are those behind its published WERs, which also have model.encoder.kernel=31 and 120 epochs. These
# keep the smaller kernel and the 70 epochs of WeNet's own configuration file.
extends: conformer_aishell

vocab:
  type: unigram
  size: 5002

batch:
  utterances: 96
  seconds: 2000

train:
  max_epochs: 70
  lr: 4e-3
