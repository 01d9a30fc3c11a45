# From rough recordings to a small streaming model. The corpus is a folder of recordings: those with
# a transcript are cut and audited, a teacher is fine-tuned on them and labels the others, and the
# student trains on both. Set prepare.text.language too.
extends: rnnt_streaming

segment:
  model: openai/whisper-base

audit:
  model: openai/whisper-base

label:
  teacher: whisper

prepare:
  text:
    case: lower
    punctuation: remove

export:
  formats: [onnx_streaming, onnx_streaming_int8]
