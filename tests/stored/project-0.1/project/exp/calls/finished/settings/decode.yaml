# 18e2ada86eb3127e
family: transducer
decode:
  also: {}
  beam: 8
  nbest: 1
  length_bonus: 0.0
  lm: ''
  lm_weight: 0.3
  lm_use: fusion
  hotwords: []
  hotword_file: ''
  hotword_weight: 0.5
  chunk: 0
  left_chunks: -1
  max_symbols: 1
  max_tokens: 0
  ctc_weight: auto
