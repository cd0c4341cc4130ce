# Removes one leading "_orig_mod.", as torch.compile adds it.
rules:
  - rename: _orig_mod\.(.*)
    to: $1
