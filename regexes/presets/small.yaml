# For any model, when size matters more than a little quality.
bits: 3.25
