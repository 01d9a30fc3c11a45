# 18e2ada86eb3127e
family: lm
decode:
  also: {}
  context: document
export:
  formats: []
  check_utterances: 50
  int8_tolerance: 1.0
