"""The dumps of msprobe, from PyTorch and from MindSpore."""
