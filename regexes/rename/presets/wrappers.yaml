# Removes what DataParallel, torch.compile, FSDP and activation checkpointing add to names.
rules:
  - rename: ((?:.*\.)?)(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.(.*)
    to: $1$2
    repeat: true
  # Only at the start: further in, "module" may be a layer's own name.
  - rename: module\.(.*)
    to: $1
    repeat: true
