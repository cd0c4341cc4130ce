# From torch.nn.utils.weight_norm to torch.nn.utils.parametrizations.weight_norm.
rules:
  - rename: ((?:.*\.)?)(weight\w*)_g
    to: $1parametrizations.$2.original0
  - rename: ((?:.*\.)?)(weight\w*)_v
    to: $1parametrizations.$2.original1
