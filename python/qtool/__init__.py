"""Checkpoints, quantization and small models."""
