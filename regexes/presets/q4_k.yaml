# GGUF's Q4_K blocks, 4.5 bits a weight, for the matrices of any model.
rules:
  # Small and sensitive: tables of positions and token types, XLNet's biases, and heads of a few rows.
  - match: (?x) (.*\.)? ( wpe | position_emb(eddings|d) | embed_positions | token_type(_embeddings|s)
      | r_[rsw]_bias | seg_embed | mask_emb
      | classifier(\.out_proj)? | score | qa_outputs | seq_relationship | logits_proj
      | start_logits\.dense | (end_logits|answer_class)\.dense_1 ) (\.weight)?
    encoding: keep
    optional: true
  # GPT-2's output layer meets a few huge activations, which magnify its errors.
  - match: (.*\.)?wte
    encoding: q6_k
    optional: true
  - match: .*
    encoding: q4_k
