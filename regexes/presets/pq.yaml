# Product quantization in three stages, for fairseq-style transformers and language models.
#
# Train with it (qtool train DATA --config pq.yaml) and Quant-Noise falls on these same blocks.
rules:
  - match: .*\.fc[12]
    encoding: pq
    block_size: 8
    centroids: 256
    stage: 1
  - match: .*\.(embed_tokens|output_projection)
    encoding: pq
    block_size: 8
    centroids: 256
    stage: 2
  - match: .*_attn\.(q|k|v|out)_proj
    encoding: pq
    block_size: 4
    centroids: 256
    stage: 3
rest: f16
train:
  quant-noise-pq: 0.1
