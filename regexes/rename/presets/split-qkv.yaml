# From the in_proj of torch.nn.MultiheadAttention to separate q_proj, k_proj and v_proj layers.
rules:
  - split: ((?:.*\.)?)in_proj_(weight|bias)
    into: [$1q_proj.$2, $1k_proj.$2, $1v_proj.$2]
    sizes: [1, 1, 1]
