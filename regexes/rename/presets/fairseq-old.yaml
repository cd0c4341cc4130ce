# From fairseq's old layouts to today's: fused attention, numbered layer norms and embed_out.
rules:
  - split: (.*_attn)\.in_proj_(weight|bias)
    into: [$1.q_proj.$2, $1.k_proj.$2, $1.v_proj.$2]
    sizes: [1, 1, 1]
  - rename: (.*coder\.layers\.\d+)\.layer_norms\.0\.(weight|bias)
    to: $1.self_attn_layer_norm.$2
  - rename: (.*encoder\.layers\.\d+)\.layer_norms\.1\.(weight|bias)
    to: $1.final_layer_norm.$2
  - rename: (.*decoder\.layers\.\d+)\.layer_norms\.1\.(weight|bias)
    to: $1.encoder_attn_layer_norm.$2
  - rename: (.*decoder\.layers\.\d+)\.layer_norms\.2\.(weight|bias)
    to: $1.final_layer_norm.$2
  - rename: (.*decoder)\.embed_out
    to: $1.output_projection.weight
