# From separate q_proj, k_proj and v_proj layers to the in_proj of torch.nn.MultiheadAttention.
rules:
  - concatenate: ['((?:.*\.)?)q_proj\.(weight|bias)', $1k_proj.$2, $1v_proj.$2]
    to: $1in_proj_$2
    sizes: [1, 1, 1]
