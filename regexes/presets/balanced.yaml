# For any model: about the size of a 4-bit file, at a fraction of its loss.
bits: 4.25
