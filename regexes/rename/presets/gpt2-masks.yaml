# Drops the causal masks that older GPT-2 files hold as buffers.
rules:
  - drop: (.*\.)?h\.\d+\.(attn|crossattention)\.(bias|masked_bias)
