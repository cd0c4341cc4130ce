# For any model, when size matters most. Fine-tuning wins back much of the loss.
bits: 2.5
