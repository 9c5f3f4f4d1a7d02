"""Tensors that should be equal on several ranks, and are not."""
