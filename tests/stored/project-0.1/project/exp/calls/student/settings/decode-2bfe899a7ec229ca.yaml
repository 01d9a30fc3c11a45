# 18e2ada86eb3127e
family: attention
decode:
  also:
    ctc_greedy: method=ctc_greedy
    ctc_prefix_beam: method=ctc_prefix_beam
    attention: method=attention
    joint: method=joint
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
  method: rescoring
  ctc_weight: 0.5
  reverse_weight: auto
