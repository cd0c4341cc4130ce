# Removes "module." inside names, for a model whose parts were each wrapped in DataParallel.
rules:
  - rename: (.*)\.module\.(.*)
    to: $1.$2
    repeat: true
