"""Deleting, pruning, copying and verifying stored runs."""
