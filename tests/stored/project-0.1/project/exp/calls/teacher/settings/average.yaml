# cf1cbb66a638b486
average:
  choose: best
  count: 1
