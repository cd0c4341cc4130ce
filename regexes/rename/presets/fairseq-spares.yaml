# Drops what some versions of fairseq save but none needs: position markers, and 0.12.2's stale copies.
rules:
  - drop: .*\.embed_positions\.(_float_tensor|weights)
  - drop: .*encoder\.layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)
