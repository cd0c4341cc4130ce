# The reference model's three stages: feed-forward layers, embeddings, attention.
rules:
  - {match: '.*\.fc[12]', encoding: pq, block_size: 8, centroids: 256, stage: 1}
  - {match: '.*\.embed_tokens', encoding: pq, block_size: 8, centroids: 256, stage: 2}
  - {match: '.*_attn\.(q|k|v|out)_proj', encoding: pq, block_size: 4, centroids: 256, stage: 3}
