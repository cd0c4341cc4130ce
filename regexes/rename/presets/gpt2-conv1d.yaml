# Between GPT-2's Conv1D weights, which are [in, out], and torch.nn.Linear's, which are [out, in].
rules:
  # One rule, so that --like turns the square matrices together with the others.
  - transpose: (.*\.)?(c_attn|q_attn|c_proj|c_fc)\.weight
