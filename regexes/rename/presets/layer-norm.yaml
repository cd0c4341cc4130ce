# From the gamma and beta of old LayerNorm layers, as in the first BERT files, to weight and bias.
rules:
  - rename: (.*(?i:norm)[^.]*|(?:.*\.)?ln(?:_\w+|\d*))\.gamma
    to: $1.weight
  - rename: (.*(?i:norm)[^.]*|(?:.*\.)?ln(?:_\w+|\d*))\.beta
    to: $1.bias
