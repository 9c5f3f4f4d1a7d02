"""The dumps of PyTorch's flight recorder: the last collectives of each rank, and no tensors."""
