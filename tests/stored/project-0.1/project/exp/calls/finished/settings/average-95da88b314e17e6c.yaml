# cf1cbb66a638b486
average:
  choose: last
  count: 1
