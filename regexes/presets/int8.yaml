# 8-bit integers with a scale per row, for every matrix of any model.
rules:
  - match: .*
    encoding: int
    bits: 8
