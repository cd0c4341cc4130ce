# 4-bit integers with a scale per 32 weights, for every matrix of any model.
rules:
  - match: .*
    encoding: int
    bits: 4
    group_size: 32
