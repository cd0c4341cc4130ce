# For any model, when the loss must be too small to notice.
bits: 5.5
