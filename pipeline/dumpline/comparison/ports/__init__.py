"""Comparing a model with its port, layer by layer."""
