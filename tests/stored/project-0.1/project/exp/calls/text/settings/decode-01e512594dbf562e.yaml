# 18e2ada86eb3127e
family: lm
decode:
  also: {}
  context: document
