# One bit a weight for every matrix: a byte for each block of 8.
rules:
  - {match: '.*', encoding: pq, block_size: 8, centroids: 256}
