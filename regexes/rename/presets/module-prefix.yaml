# Removes one leading "module.", as DataParallel and DistributedDataParallel add it.
rules:
  - rename: module\.(.*)
    to: $1
