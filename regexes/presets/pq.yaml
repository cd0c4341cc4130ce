# Product quantization in three stages, for transformers. At these rates a model needs fine-tuning.
#
# Train with it (qtool train DATA --config pq.yaml) and Quant-Noise falls on these same blocks.
rules:
  # Small and sensitive: tables of positions and token types, XLNet's biases, and heads of a few rows.
  - match: (?x) (.*\.)? ( wpe | position_emb(eddings|d) | embed_positions | token_type(_embeddings|s)
      | r_[rsw]_bias | seg_embed | mask_emb
      | classifier(\.out_proj)? | score | qa_outputs | seq_relationship | logits_proj
      | start_logits\.dense | (end_logits|answer_class)\.dense_1 ) (\.weight)?
    encoding: f16
    optional: true
  # Feed-forward layers.
  - match: (?x) .*\. ( fc[12] | (mlp|ffn|ff)\.\w+ | \d+\.(intermediate|output)\.dense )
    encoding: pq
    block_size: 8
    centroids: 256
    stage: 1
    optional: true
  # Tokens, in and out.
  - match: (?x) (.*\.)? ( embed_tokens | output_projection | wte | word_embeddings? | lm_head )
    encoding: pq
    block_size: 8
    centroids: 256
    stage: 2
    optional: true
  # Attention, and every other matrix.
  - match: .*
    encoding: pq
    block_size: 4
    centroids: 256
    stage: 3
    optional: true
rest: f16
train:
  quant-noise-pq: 0.1
